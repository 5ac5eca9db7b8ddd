"""What a scenario works with: the drill's settings, and a site under load to act on and observe."""

import asyncio
import contextlib
import inspect
import signal
import sys
import time
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Iterable,
    Iterator,
    Mapping,
)
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gputide.api.jobs import Job, Submission
from gputide.api.overrides import OverrideEnding, OverrideRequest
from gputide.api.status import GpuStatus, Status
from gputide.base.errors import GputideError, UsageError
from gputide.base.wording import count
from gputide.config.loading import config_of
from gputide.config.plan import SitePlan
from gputide.config.schema import Config
from gputide.fabric.drivers.base import NO_CHASSIS
from gputide.tools.drill import faults
from gputide.tools.drill.observer import Observer, health_problems
from gputide.tools.drill.rules import Observation, RecallDue, ScenarioRecord
from gputide.tools.drill.traffic import Balancer, Traffic

_DAY_S = 86_400
_LEAST_TIMEOUT_S = 60
# A drill is about faults, so waits are short, and a busy machine should change no decision.
_DEFAULTS = {
    "sim.gateways": 2,
    "sim.move_s": 2,
    "slo.threshold_ms": 1000,
    "policy.calm_s": 5,
    "policy.trial_s": 2,
    "policy.job_stop_s": 10,
}
# With no chassis, a site has as many hosts as gateways, unless it is given a number.
_HOSTS = 2
# The sections that a user may set. None names an address, a folder or a secret of a real site.
_OPEN_SECTIONS = ("policy", "slo", "sim")
# The scenarios need every GPU lent, and known gateways and devices of a known capacity.
_FIXED = ("policy.min_serving_gpus", "policy.shadow", "sim.gateways", "sim.pacing")

# The settings that switch each off. Restarts are the drill's own doing, as the site's supervisor.
SAFEGUARDS: dict[str, Mapping[str, Any]] = {
    "gate": {"policy.gate": False},
    "job-deadline": {"policy.job_stop_s": _DAY_S, "policy.recall_deadline_s": 3 * _DAY_S},
    "restarts": {},
}

Condition = Callable[[], object | Awaitable[object]]

_OBSERVE_EVERY_S = 0.25
_AT_WORK = "at work"
_FINISH = "finish"
_OBEDIENT_JOB = f"""
import os, time, gputide.job
print({_AT_WORK!r}, flush=True)
finish = os.path.join(os.environ["GPUTIDE_RUN_DIR"], {_FINISH!r})
while not (gputide.job.should_stop() or os.path.exists(finish)):
    time.sleep(0.2)
"""
_DEAF_JOB = f"""
import os, signal
signal.signal(signal.SIGTERM, signal.SIG_IGN)
print({_AT_WORK!r}, os.getpid(), flush=True)
signal.pause()
"""


@dataclass(frozen=True)
class DrillSettings:
    """The drill's site and load, and the safeguards that are left out of it."""

    gpus: int
    # What the site is held to, and what it is given. They differ by the safeguards left out.
    promised: Config
    config: Config
    without: frozenset[str]

    @classmethod
    def of(
        cls, gpus: int, settings: Mapping[str, Any], without: Collection[str]
    ) -> "DrillSettings":
        for key, value in settings.items():
            is_open = key.partition(".")[0] in _OPEN_SECTIONS and key not in _FIXED
            if not (is_open or (key, value) == ("chassis.driver", NO_CHASSIS)):
                raise UsageError(
                    f"a drill runs a simulated site of its own, and takes no {key}; leave out the "
                    "site's config, and --set only chassis.driver=none, or what you want to try "
                    "of policy, slo and sim"
                )
        promised = {**_DEFAULTS, **settings}
        if "chassis.driver" in settings:
            hosts = config_of(settings).sim.hosts or _HOSTS
            promised |= {"sim.hosts": hosts, "sim.gateways": min(hosts, _HOSTS)}
        given = dict(promised)
        for name in without:
            if name not in SAFEGUARDS:
                raise UsageError(f"--without {name!r} is not one of {', '.join(SAFEGUARDS)}")
            given |= SAFEGUARDS[name]
        held_to, run_with = (config_of(each).as_simulated() for each in (promised, given))
        return cls(gpus, held_to, run_with, frozenset(without))

    @property
    def timeout_s(self) -> float:
        """How long a scenario waits: past the recall's deadline, so that a late one is seen."""
        policy = self.promised.policy
        return max(policy.recall_deadline_s, _LEAST_TIMEOUT_S) + 2 * policy.calm_s + policy.trial_s

    @property
    def has_chassis(self) -> bool:
        return self.config.chassis.moves_gpus

    @property
    def hosts(self) -> int:
        return self.config.sim.hosts or self.gpus

    @property
    def quiet_rps(self) -> float:
        return self._cpus_rps / 4

    @property
    def sale_rps(self) -> float:
        """A rate that takes the gateways' CPUs and half of the GPUs, flat out."""
        return self._cpus_rps + self.gpus * self.config.sim.gpu_rps / 2

    @property
    def _cpus_rps(self) -> float:
        return self.config.sim.gateways * self.config.sim.gateway_rps


class ScenarioError(GputideError):
    """The site did not do what the scenario expects of it."""


class Harness:
    """A site under load: a scenario acts on it as an operator would, and waits for results."""

    def __init__(
        self,
        settings: DrillSettings,
        plan: SitePlan,
        traffic: Traffic,
        balancer: Balancer,
        observer: Observer,
        say: Callable[[str], None],
    ) -> None:
        self.settings = settings
        self.plan = plan
        self.traffic = traffic
        self.balancer = balancer
        self.observer = observer
        self.admin = observer.admin
        self.say = say
        self.record = self.new_record()
        # The host that a scenario keeps dead. Meanwhile the supervisor restarts nothing.
        self.dead_host: str | None = None
        self._status: Status | None = None
        self._problems = ["it has not been looked at yet"]
        self._observed = asyncio.Event()

    def new_record(self) -> ScenarioRecord:
        homes = {gpu.id: gpu.home for gpu in self.plan.pool.gpus}
        return ScenarioRecord(fixed={} if self.settings.has_chassis else homes)

    @property
    def status(self) -> Status:
        """The last status that the controller gave."""
        assert self._status is not None
        return self._status

    @property
    def owners(self) -> Mapping[str, str]:
        """The host that last showed each GPU."""
        return self.record.observations[-1].owners

    def all_are(self, use: str) -> bool:
        return all(gpu.use == use for gpu in self.status.gpus)

    def gpus_of(self, job_id: str) -> list[GpuStatus]:
        return [gpu for gpu in self.status.gpus if gpu.job == job_id and gpu.use == "training"]

    def gpus_answer(self) -> bool:
        """Every GPU serves, and the last shopper's answer came from one."""
        answer = self.traffic.last_answer
        return self.all_are("serving") and answer is not None and answer.source == "gpu"

    def pid(self, role: str, host: str | None = None) -> int | None:
        fitting = (p for p in self.status.processes if p.role == role and host in (None, p.host))
        return next((process.pid for process in fitting), None)

    async def observe_forever(self) -> None:
        while True:
            try:
                await self._observe()
            except GputideError as error:
                self._problems = [str(error)]
            self._observed.set()
            self._observed.clear()
            await asyncio.sleep(_OBSERVE_EVERY_S)

    async def _observe(self) -> None:
        observer = self.observer
        status = await observer.status()
        leases = await observer.leases(but_for=[self.dead_host] if self.dead_host else [])
        owners = await observer.owners(leases)
        seen = Observation(
            at_s=time.time(),
            uses={gpu.id: gpu.use for gpu in status.gpus} if status else None,
            owners=owners,
            offered_rps=self.traffic.rps,
            gateways_silent_s=self.balancer.silent_s,
            leases=tuple(leases),
            hosts={gpu.id: gpu.host for gpu in status.gpus} if status else {},
        )
        self.record.observations.append(seen)
        self._status = status or self._status
        self._problems = [*health_problems(status, owners, leases, self.plan.pool)]
        self._problems += [] if self.balancer.all_ready else ["a gateway is not ready"]

    async def until(self, what: str, condition: Condition) -> None:
        give_up_at_s = time.monotonic() + self.settings.timeout_s
        while True:
            await self._observed.wait()
            met = self._status and condition()
            if await met if inspect.isawaitable(met) else met:
                return
            if time.monotonic() > give_up_at_s:
                why = "; ".join(self._problems) or self.status.decision.reason
                raise ScenarioError(f"waited {self.settings.timeout_s:g} s for {what}: {why}")

    async def until_healthy(self) -> None:
        await self.until("the site to be healthy", lambda: not self._problems)

    async def until_home(self) -> None:
        await self.until("every GPU to serve", lambda: not self._problems and self.gpus_answer())

    async def announce_fault(self, what: str) -> float:
        """Says that a fault is coming, and returns the time.

        First it has the site acknowledge an override, so that the fault has something fresh to
        lose.
        """
        far_off = OverrideRequest(
            kind="freeze", starts=f"{time.gmtime().tm_year + 2}-01-01", owner="drill"
        )
        override = await asyncio.to_thread(self.admin.add_override, far_off)
        self.record.acknowledged.add(f"override {override.id}")
        self.say(what)
        return time.time()

    def kill(self, role: str, host: str | None = None) -> int:
        if (pid := self.pid(role, host)) is None:
            raise ScenarioError(f"the status lists no {role}")
        faults.send(signal.SIGKILL, pid)
        return pid

    def allow_failover(self, host: str) -> None:
        url = self.plan.host(host).gateway_url
        self.balancer.killed = {url} if url else set()

    @contextlib.contextmanager
    def host_down(self, host: str) -> Iterator[None]:
        """Kills the host's agent, and so its gateway and leases, and keeps them from restarting."""
        self.allow_failover(host)
        self.dead_host = host
        try:
            self.kill("agent", host)
            yield
        finally:
            self.dead_host = None

    def recovered(self, since_s: float) -> None:
        self.balancer.killed = set()
        self.record.recoveries_s.append(time.time() - since_s)
        self.say(f"healthy again after {self.record.recoveries_s[-1]:.0f} s")

    def expect_home(self, gpus: Iterable[str] = ()) -> None:
        """Starts the recall's deadline for these GPUs, or for all."""
        due = frozenset(gpus) or frozenset(gpu.id for gpu in self.plan.pool.gpus)
        self.record.recalls_due.append(RecallDue(time.time(), due))

    @contextlib.asynccontextmanager
    async def cordoned(self, gpu: str) -> AsyncIterator[None]:
        request = OverrideRequest(kind="cordon", gpu=gpu, owner="drill")
        await asyncio.to_thread(self.admin.add_override, request)
        yield
        await asyncio.to_thread(self.admin.end_overrides, OverrideEnding(kinds=["cordon"], gpu=gpu))

    async def recall(self) -> None:
        await asyncio.to_thread(
            self.admin.add_override, OverrideRequest(kind="recall", owner="drill")
        )

    async def submit(
        self, *, obeys: bool = True, least: int | None = None, most: int | None = None
    ) -> str:
        """Queues a job. By default it needs every GPU."""
        command = [sys.executable, "-c", _OBEDIENT_JOB if obeys else _DEAF_JOB]
        asked = Submission(command=command, min_gpus=least or "all", max_gpus=most, name="drill")
        job = await asyncio.to_thread(self.admin.submit, asked)
        self.record.acknowledged.add(job.id)
        return job.id

    async def lend_all(self, *, obeys: bool = True, least: int | None = None) -> str:
        job_id = await self.submit(obeys=obeys, least=least)
        await self.until_at_work(job_id, self.settings.gpus)
        return job_id

    async def until_at_work(self, job_id: str, gpus: int, *, starts: int = 1) -> None:
        """Waits until the job's command has started that many times, and has that many GPUs."""

        async def works() -> bool:
            if len(self.gpus_of(job_id)) != gpus:
                return False
            job, output = await self.job(job_id), await asyncio.to_thread(self.admin.log, job_id, 0)
            runs = (job.state, job.gpus) == ("running", gpus)
            return runs and output.decode().count(_AT_WORK) >= starts

        await self.until(f"{job_id} to work on {count(gpus, 'GPU')}", works)

    async def add_model(self, add: Callable[[Path], str]) -> str:
        version = await asyncio.to_thread(add, self.plan.state.models)
        self.record.acknowledged |= {f"model {await self.live_model()}", f"model {version}"}
        return version

    async def live_model(self) -> str | None:
        return (await asyncio.to_thread(self.admin.models)).live

    async def job(self, job_id: str) -> Job:
        return await asyncio.to_thread(self.admin.job, job_id)

    async def finish_job(self, job_id: str) -> None:
        await self.let_succeed(job_id)
        self.expect_home()
        await self.until_home()

    async def let_succeed(self, job_id: str) -> None:
        """Lets the job end. It must get its GPUs again if need be, and succeed."""
        folder = self.plan.state.jobs / job_id / "run"
        await self.until(f"{job_id} to have a folder", folder.exists)
        (folder / _FINISH).touch()

        async def has_ended() -> bool:
            return (await self.job(job_id)).finished

        await self.until(f"{job_id} to end", has_ended)
        if (job := await self.job(job_id)).state != "succeeded":
            raise ScenarioError(f"{job_id} has {job.state}: {job.reason}")

    async def expect_queued(self, job_id: str) -> None:
        if (job := await self.job(job_id)).state != "queued":
            raise ScenarioError(f"{job_id} should wait for its next loan, but is {job.state}")

    def reset(self) -> None:
        for job in self.admin.jobs():
            if not job.finished:
                self.admin.cancel(job.id)
        if self.admin.status().overrides:
            self.admin.end_overrides(OverrideEnding(kinds=["freeze", "recall"], all=True))
