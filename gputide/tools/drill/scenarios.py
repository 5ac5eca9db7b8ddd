"""The failures that are rehearsed. Each begins and must end with every GPU serving."""

import asyncio
import contextlib
import signal
import time
from collections.abc import Awaitable, Callable, Iterator

from gputide.base.errors import UsageError
from gputide.base.wording import count
from gputide.tools.drill import faults
from gputide.tools.drill.harness import DrillSettings, Harness, ScenarioError
from gputide.tools.drill.rules import Hold

Scenario = Callable[[Harness], Awaitable[None]]

# How long a fault stays after the site has noticed it.
_LINGER_S = 8
_RECENT_ENTRIES = 1000


async def rankers(harness: Harness) -> None:
    """One ranker is killed, and another frozen."""
    leases = [p.pid for p in harness.status.processes if p.role == "serving_lease"]
    killed, frozen = map(faults.replica_in, leases[:2])
    fault_s = await harness.announce_fault(f"killing ranker {killed}, and freezing ranker {frozen}")
    faults.send(signal.SIGKILL, killed)
    faults.send(signal.SIGSTOP, frozen)
    await harness.until("the frozen ranker to be ended", lambda: faults.has_ended(frozen))
    await harness.until_home()
    harness.recovered(fault_s)


async def gateway(harness: Harness) -> None:
    """One of two gateways is killed, while a job asks for every GPU."""
    fault_s = await harness.announce_fault("killing the first gateway")
    harness.allow_failover(harness.plan.hosts[0].name)
    dead = harness.kill("gateway")
    job = await harness.submit()
    await harness.until("its loss to be noticed", lambda: dead != harness.pid("gateway"))
    await harness.until(
        "a new gateway", lambda: _gateways(harness) == len(harness.plan.gateway_urls)
    )
    await harness.until_healthy()
    harness.recovered(fault_s)
    await harness.finish_job(job)


async def head(harness: Harness) -> None:
    """The site's Ray head is killed in the middle of a loan, and then the loan's own."""
    job = await harness.lend_all()
    fault_s = await harness.announce_fault("killing the site's Ray head")
    harness.kill("ray_head")
    harness.expect_home()
    # The job still waits, so they may be lent again before all else is well.
    await harness.until("every GPU to serve", lambda: harness.all_are("serving"))
    await harness.until_healthy()
    harness.recovered(fault_s)

    await harness.until_at_work(job, harness.settings.gpus, starts=2)
    fault_s = await harness.announce_fault("killing the loan's Ray head")
    leases = [p.pid for p in harness.status.processes if p.role == "training_lease"]
    faults.send(signal.SIGKILL, faults.head_among(leases))
    harness.expect_home()
    await harness.until_home()
    harness.recovered(fault_s)
    await harness.finish_job(job)


async def controller(harness: Harness) -> None:
    """The controller is killed while GPUs are on their way to a job."""
    job = await harness.submit()
    await harness.until("a GPU to be on trial", lambda: "trial" in _steps(harness))
    if harness.settings.has_chassis:
        await harness.announce_fault("killing the controller at the next detach")
        await harness.until("a GPU to be moved", lambda: {"detach", "attach"} & _steps(harness))
    else:
        await harness.announce_fault("killing the controller as the loan begins")
        await harness.until("a lend", lambda: any(gpu.job for gpu in harness.status.gpus))
    dead, fault_s = harness.kill("controller"), time.time()
    await harness.until("a new controller", lambda: harness.pid("controller") != dead)
    await harness.until_healthy()
    harness.recovered(fault_s)
    await harness.finish_job(job)


async def agent(harness: Harness) -> None:
    """An agent is killed with its gateway and ranker, and then one that has a job's GPUs."""
    await _kill_agent(harness, harness.plan.hosts[0].name)
    job = await harness.lend_all()
    await _kill_agent(harness, harness.plan.pool.trains_on(harness.plan.pool.gpus[-1]))
    await harness.finish_job(job)


async def chassis(harness: Harness) -> None:
    """The chassis cannot be reached during a recall."""
    job, pool = await harness.lend_all(), harness.plan.pool
    staying = {gpu.id for gpu in pool.gpus if gpu.home == pool.training_host}
    await harness.announce_fault("cutting the chassis off, and recalling")
    await harness.observer.set_chassis_faults({"unreachable": True})
    try:
        await harness.recall()
        harness.expect_home(staying)
        await _until_only_stuck(harness, {gpu.id for gpu in pool.gpus} - staying)
    finally:
        await harness.observer.set_chassis_faults({"unreachable": False})
    await _wait_until_home(harness, job, "the chassis answers again")


async def holder(harness: Harness) -> None:
    """A stray process holds a GPU that must leave the training host."""
    job, pool, state = await harness.lend_all(), harness.plan.pool, harness.plan.state
    gpu = next(gpu for gpu in pool.gpus if gpu.home != pool.training_host)
    await harness.announce_fault(f"opening {gpu.id} in a stray process, and recalling")
    async with faults.held_open(state.simulated_devices / gpu.uuid, state.logs) as pid:
        since_s = time.time()
        try:
            await harness.recall()
            harness.expect_home(each.id for each in pool.gpus if each != gpu)
            await _until_only_stuck(harness, {gpu.id})
        finally:
            harness.record.holds.append(Hold(gpu.id, pool.trains_on(gpu), since_s, time.time()))
        if not any(str(pid) in (each.problem or "") for each in harness.status.gpus):
            raise ScenarioError(f"the status does not name process {pid}, which holds {gpu.id}")
    await _wait_until_home(harness, job, "the stray process has ended")


async def deaf_job(harness: Harness) -> None:
    """A job ignores the recall, and SIGTERM too."""
    job = await harness.lend_all(obeys=False)
    pid = int((await asyncio.to_thread(harness.admin.log, job, 0)).split()[-1])
    await harness.announce_fault("recalling")
    await harness.recall()
    await _wait_until_home(harness, job)
    if not faults.has_ended(pid):
        raise ScenarioError(f"{job} still runs as process {pid}, though its GPUs serve")


async def corrupt_model(harness: Harness) -> None:
    """A new model is promoted whose checksums are right, but whose files are cut short."""
    await _promote_and_expect_rollback(harness, await harness.add_model(faults.add_corrupt_model))


async def store(harness: Harness) -> None:
    """The event store is down."""
    answers, harness.record.store_was_down = harness.record.answers, True
    await harness.announce_fault("taking the event store down")
    with faults.store_down(harness.plan.state.events):
        await harness.until("an event to be refused", lambda: answers.refused_events)
        await harness.until(
            "the status to tell", lambda: "event store" in str(harness.status.problems)
        )
        await asyncio.sleep(_LINGER_S)
    back_s = time.time()
    harness.say("the store is back")
    await _until_events_are_taken(harness)
    await harness.until_home()
    harness.recovered(back_s)


async def flash_sale(harness: Harness) -> None:
    """A sale begins unannounced, with every GPU lent."""
    job, settings = await harness.lend_all(), harness.settings
    await harness.announce_fault(
        f"raising the load from {settings.quiet_rps:g} to {settings.sale_rps:g} req/s"
    )
    with _load(harness, harness.settings.sale_rps):
        await _wait_until_home(harness, job)
        # The job still waits, and must go on waiting.
        await asyncio.sleep(_LINGER_S + 2 * settings.promised.policy.calm_s)
        await harness.expect_queued(job)
        await asyncio.to_thread(harness.admin.cancel, job)


async def full_disk(harness: Harness) -> None:
    """The state folder's disk fills during a loan, and a surge follows."""
    job, answers = await harness.lend_all(), harness.record.answers
    harness.record.store_was_down = True
    await harness.announce_fault("filling the state folder's disk")
    async with faults.filled(harness.plan.state.root):
        await harness.until("an event to be refused", lambda: answers.refused_events)
        harness.say(f"raising the load to {harness.settings.sale_rps:g} req/s")
        with _load(harness, harness.settings.sale_rps):
            harness.expect_home()
            await harness.until("every GPU to serve", harness.gpus_answer)
            await harness.until(
                "the status to tell", lambda: "journal" in str(harness.status.problems)
            )
            await harness.expect_queued(job)
    back_s = time.time()
    harness.say("the disk has room again")
    await _until_events_are_taken(harness)
    await harness.until_healthy()
    harness.recovered(back_s)
    entries = await asyncio.to_thread(harness.admin.history, _RECENT_ENTRIES)
    if not any(entry.action == "recall" and entry.job_id == job for entry in entries):
        raise ScenarioError(f"the history lacks the recall of {job}")
    await harness.finish_job(job)


async def hung_folder(harness: Harness) -> None:
    """The folder that all hosts share hangs: while the GPUs serve, and again in a recall."""
    harness.record.store_was_down = True
    await harness.announce_fault("hanging the shared folder")
    with _shared_folder_hung(harness):
        await asyncio.sleep(_LINGER_S)
        if not harness.gpus_answer():
            raise ScenarioError("the rankers stopped answering while the shared folder hung")
    await harness.until_home()

    job, homes = await harness.lend_all(), {gpu.id: gpu.home for gpu in harness.plan.pool.gpus}

    def are_back() -> bool:
        is_lent = any(gpu.use == "training" for gpu in harness.status.gpus)
        return harness.owners == homes if harness.settings.has_chassis else not is_lent

    await harness.announce_fault("hanging the shared folder again, and recalling")
    with _shared_folder_hung(harness):
        await harness.recall()
        # No further: a ranker needs the folder, for its model.
        await harness.until("every GPU to be back from the job", are_back)
        await asyncio.sleep(_LINGER_S)
    await _wait_until_home(harness, job, "the shared folder answers again")
    await _until_events_are_taken(harness)


async def cpu_only_model(harness: Harness) -> None:
    """A model that loads on no ranker is promoted: while the GPUs serve, and again in a loan."""
    good, bad = harness.status.model_version, await harness.add_model(faults.add_cpu_only_model)
    await _promote_and_expect_rollback(harness, bad)

    job = await harness.lend_all()
    await harness.announce_fault(f"promoting {bad} again, and recalling once it answers on the CPU")
    await asyncio.to_thread(harness.admin.promote, bad, "a drill")
    await harness.until(
        f"an answer from {bad}", lambda: bad in harness.record.answers.model_versions
    )
    await harness.recall()
    await _wait_until_home(harness, job)
    if (live := await harness.live_model()) != good:
        raise ScenarioError(f"{live} is the live model, and not {good}")


async def host(harness: Harness) -> None:
    """A whole host dies during a loan. Lending goes on without it, and later it returns."""
    # One CPU is left, and the site assumes that the dead gateway's load goes on as well.
    with _load(harness, harness.settings.quiet_rps / 4):
        await _lose_a_host(harness)


async def several_loans(harness: Harness) -> None:
    """A sale begins unannounced, while two jobs have every GPU between them."""
    settings, pool = harness.settings, harness.plan.pool
    # With the last host's GPU kept for it, the second job cannot do with one host of fixed GPUs.
    async with harness.cordoned(pool.gpus[-1].id):
        small = await harness.submit(least=1, most=1)
        await harness.until_at_work(small, 1)
    large = await harness.submit(least=settings.gpus - 1)
    await harness.until_at_work(large, settings.gpus - 1)
    await harness.until_healthy()
    if (job := await harness.job(small)).state != "running" or job.attempts != 1:
        raise ScenarioError(f"{small} did not go on while {large} started: {job.reason}")
    theirs = {gpu.id for gpu in harness.gpus_of(large)}
    hosts = sorted({pool.trains_on(gpu) for gpu in pool.gpus if gpu.id in theirs})
    if sorted((job := await harness.job(large)).hosts) != hosts:
        raise ScenarioError(f"{large} has GPUs on {hosts}, but runs on {job.hosts}")

    await harness.announce_fault(
        f"raising the load from {settings.quiet_rps:g} to {settings.sale_rps:g} req/s, "
        f"with {large} on {' and '.join(hosts)}"
    )
    with _load(harness, harness.settings.sale_rps):
        await _wait_until_home(harness, large)
        # Under this load, the small job may soon be lent a GPU again.
        await harness.expect_queued(small)
        for each in (small, large):
            await asyncio.to_thread(harness.admin.cancel, each)
        await harness.until_home()


async def _lose_a_host(harness: Harness) -> None:
    job, dead = await harness.lend_all(least=1), harness.plan.hosts[0].name
    others = {gpu.id for gpu in harness.plan.pool.gpus if gpu.home != dead}

    def others_serve() -> bool:
        return all(gpu.use == "serving" for gpu in harness.status.gpus if gpu.id in others)

    await harness.announce_fault(f"killing the agent and the gateway on {dead}")
    with harness.host_down(dead):
        await harness.until("the status to tell", lambda: dead in str(harness.status.problems))
        await harness.let_succeed(job)
        harness.expect_home(others)
        await harness.until("the other hosts' GPUs to serve", others_serve)
        job = await harness.submit(least=len(others), most=len(others))
        await harness.until_at_work(job, len(others))
    back_s = time.time()
    harness.say(f"{job} was lent {count(len(others), 'GPU')} without {dead}, which now returns")
    harness.expect_home(gpu.id for gpu in harness.plan.pool.gpus if gpu.id not in others)
    await harness.until_healthy()
    harness.recovered(back_s)
    await harness.finish_job(job)


async def _promote_and_expect_rollback(harness: Harness, bad: str) -> None:
    good = await harness.live_model()
    fault_s = await harness.announce_fault(f"promoting {bad}")
    await asyncio.to_thread(harness.admin.promote, bad, "a drill")

    async def is_rolled_back() -> bool:
        return await harness.live_model() == good

    await harness.until(f"{good} to be the live model again", is_rolled_back)
    await harness.until_home()
    harness.recovered(fault_s)
    if bad in harness.record.answers.model_versions:
        raise ScenarioError(f"shoppers were answered by {bad}")


@contextlib.contextmanager
def _load(harness: Harness, rps: float) -> Iterator[None]:
    harness.traffic.rps = rps
    try:
        yield
    finally:
        harness.traffic.rps = harness.settings.quiet_rps


@contextlib.contextmanager
def _shared_folder_hung(harness: Harness) -> Iterator[None]:
    state = harness.plan.state
    state.jobs.mkdir(exist_ok=True)
    with faults.hung(state.events), faults.hung(state.models), faults.hung(state.jobs):
        yield


async def _until_events_are_taken(harness: Harness) -> None:
    taken = harness.record.answers.acknowledged_events
    before = len(taken)
    await harness.until("an event to be taken", lambda: len(taken) > before)


async def _kill_agent(harness: Harness, name: str) -> None:
    fault_s = await harness.announce_fault(f"killing the agent on {name}")
    harness.allow_failover(name)
    dead = harness.kill("agent", name)
    await harness.until("a new agent", lambda: harness.pid("agent", name) != dead)
    await harness.until("its GPUs to be missed", lambda: any(_steps(harness)))
    await harness.until_healthy()
    harness.recovered(fault_s)


async def _until_only_stuck(harness: Harness, stuck: set[str]) -> None:
    def is_so() -> bool:
        gpus = harness.status.gpus
        return all(gpu.use == ("quarantined" if gpu.id in stuck else "serving") for gpu in gpus)

    await harness.until(f"a quarantine of {', '.join(sorted(stuck))}, with the rest serving", is_so)
    await asyncio.sleep(_LINGER_S)


async def _wait_until_home(harness: Harness, job: str, news: str = "") -> None:
    since_s = time.time()
    if news:
        harness.say(news)
    harness.expect_home()
    await harness.until_home()
    harness.recovered(since_s)
    await harness.expect_queued(job)


def _steps(harness: Harness) -> set[str | None]:
    return {gpu.step for gpu in harness.status.gpus}


def _gateways(harness: Harness) -> int:
    return sum(process.role == "gateway" for process in harness.status.processes)


SCENARIOS: dict[str, Scenario] = {
    scenario.__name__.replace("_", "-"): scenario
    for scenario in (
        *(rankers, gateway, head, controller, agent, chassis),
        *(holder, deaf_job, corrupt_model, store, flash_sale),
        *(full_disk, hung_folder, cpu_only_model, host, several_loans),
    )
}
NEED_MOUNTS = {full_disk, hung_folder}


def why_left_out(scenario: Scenario, settings: DrillSettings) -> str | None:
    """Why the drill's site cannot play the scenario."""
    if scenario in (chassis, holder) and not settings.has_chassis:
        return "it needs a chassis, and chassis.driver is none"
    if scenario in (gateway, agent, host) and settings.hosts == 1:
        return "it needs a second host to answer meanwhile, and sim.hosts is 1"
    return None


def choose(asked: list[str]) -> dict[str, Scenario]:
    """The scenarios asked for by name or by number, in their fixed order. By default, all."""
    by_number = {str(number): name for number, name in enumerate(SCENARIOS, 1)}
    words = [word.strip().lower().replace("_", "-") for each in asked for word in each.split(",")]
    names = [by_number.get(word, word) for word in words]
    if unknown := [name for name in names if name not in SCENARIOS]:
        raise UsageError(f"--only {unknown[0]!r} is not one of {', '.join(SCENARIOS)}")
    return {name: each for name, each in SCENARIOS.items() if name in names or not asked}
