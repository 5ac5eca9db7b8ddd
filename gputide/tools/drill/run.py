"""Plays scenarios one after another, and reports on each. After a failure, it starts a new site."""

import asyncio
import contextlib
import shutil
import sqlite3
import tempfile
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Mapping
from pathlib import Path
from typing import Any

import psutil
from pydantic import BaseModel

from gputide.base.errors import FabricError, GputideError, UsageError
from gputide.base.wording import count
from gputide.config.state import StateFolder
from gputide.loadtest.errors import LoadTestError
from gputide.loadtest.shoppers import discover_items
from gputide.models.errors import ModelsError
from gputide.runtime.layout import SiteOptions
from gputide.runtime.supervisor import Supervisor, simulated_site
from gputide.tools.drill import faults
from gputide.tools.drill.harness import DrillSettings, Harness
from gputide.tools.drill.observer import Observer
from gputide.tools.drill.rules import Answers, broken_rules
from gputide.tools.drill.scenarios import Scenario, full_disk, why_left_out
from gputide.tools.drill.traffic import Balancer, Traffic, http_client
from gputide.tools.text import placed, printable, table

Say = Callable[[str], None]

_SUPERVISE_S = 0.2
# So that every scenario has requests and events from before its fault.
_LEAD_IN_S = 3
_ALL_ENTRIES = 1_000_000
_FAILURES = (GputideError, ModelsError, FabricError, LoadTestError, sqlite3.Error, psutil.Error)


class ScenarioResult(BaseModel):
    name: str
    passed: bool
    failed_requests: int
    # The longest time from a fault (or its end, if it lasts) to a healthy site. None if it failed.
    recovered_s: float | None
    problems: list[str]
    requests: int = 0
    degraded: int = 0
    retried: int = 0
    slowest_ms: float = 0
    acknowledged_events: int = 0
    duration_s: float = 0
    # Of a scenario that failed: its site's state folder, with the logs and the journal.
    kept_in: Path | None = None

    @classmethod
    def unplayed(cls, name: str, why: str) -> "ScenarioResult":
        return cls(name=name, passed=False, failed_requests=0, recovered_s=None, problems=[why])


class LeftOut(BaseModel):
    name: str
    reason: str


class DrillResult(BaseModel):
    simulated: bool = True
    passed: bool
    gpus: int
    hosts: int
    chassis: bool
    without: list[str]
    duration_s: float
    scenarios: list[ScenarioResult]
    left_out: list[LeftOut]


def summary(drill: DrillResult) -> str:
    heads = ("Scenario", "Result", "Requests", "Failed", "Degraded", "Retried", "Recovered")
    rows = [
        (
            each.name,
            "passed" if each.passed else "FAILED",
            f"{each.requests:,}",
            each.failed_requests,
            each.degraded,
            each.retried,
            "-" if each.recovered_s is None else f"{each.recovered_s:.0f} s",
        )
        for each in drill.scenarios
    ]
    lines = [table([heads, *rows])]
    lines += [f"{each.name}: {printable(why)}" for each in drill.scenarios for why in each.problems]
    lines += [f"{each.name} was left out: {each.reason}." for each in drill.left_out]
    gpus = placed(count(drill.gpus, "simulated GPU"), drill.hosts, drill.chassis)
    passed = sum(each.passed for each in drill.scenarios)
    lacking = f", without {', '.join(drill.without)}" if drill.without else ""
    lines.append(
        f"{passed} of {count(len(drill.scenarios), 'scenario')} passed in "
        f"{drill.duration_s / 60:.1f} min, on {gpus}{lacking}."
    )
    return "\n".join(lines)


def run_drill(settings: DrillSettings, scenarios: Mapping[str, Scenario], say: Say) -> DrillResult:
    left_out = {name: why for name, s in scenarios.items() if (why := why_left_out(s, settings))}
    waiting = deque((name, each) for name, each in scenarios.items() if name not in left_out)
    if not waiting:
        name, why = next(iter(left_out.items()))
        raise UsageError(f"--only {name} cannot be played: {why}; leave out that setting")
    began_s = time.monotonic()
    outcomes: list[ScenarioResult] = []
    while waiting:
        try:
            outcomes += _on_a_new_site(settings, waiting, say)
        except _FAILURES as error:
            if not outcomes:
                raise
            outcomes += [ScenarioResult.unplayed(name, f"no site: {error}") for name, _ in waiting]
            break
    return DrillResult(
        passed=all(outcome.passed for outcome in outcomes),
        gpus=settings.gpus,
        hosts=settings.hosts,
        chassis=settings.has_chassis,
        without=sorted(settings.without),
        duration_s=round(time.monotonic() - began_s, 1),
        scenarios=outcomes,
        left_out=[LeftOut(name=name, reason=why) for name, why in left_out.items()],
    )


def _on_a_new_site(
    settings: DrillSettings, waiting: deque[tuple[str, Scenario]], say: Say
) -> list[ScenarioResult]:
    """Plays waiting scenarios on a new site. If one fails, the site's folder is kept."""
    state = StateFolder(Path(tempfile.mkdtemp(prefix="gputide-drill-")).resolve())
    disk = faults.small_disk(state.root) if _needs_own_disk(waiting) else contextlib.nullcontext()
    try:
        with (
            disk,
            simulated_site(SiteOptions(state, settings.config, settings.gpus, 0, 0), say) as site,
        ):
            site.start()
            outcomes = asyncio.run(_play_until_one_fails(settings, site, waiting, say))
    except KeyboardInterrupt:
        shutil.rmtree(state.root)
        raise
    if outcomes[-1].passed:
        shutil.rmtree(state.root)
    else:
        outcomes[-1].kept_in = state.root
        say(f"  its logs and journal are in {state.root}")
    return outcomes


async def _play_until_one_fails(
    settings: DrillSettings, site: Supervisor, waiting: deque[tuple[str, Scenario]], say: Say
) -> list[ScenarioResult]:
    asyncio.get_running_loop().set_exception_handler(_unless_interrupted)
    outcomes: list[ScenarioResult] = []
    async with _under_load(settings, site, lambda line: say(f"  {line}")) as harness:
        while waiting and all(outcome.passed for outcome in outcomes):
            name, scenario = waiting.popleft()
            say(f"{name}: {scenario.__doc__}")
            outcomes.append(await _play(name, scenario, harness))
            harness.say("; ".join(outcomes[-1].problems) or "passed")
            if _needs_own_disk(waiting):
                break
    return outcomes


def _needs_own_disk(waiting: deque[tuple[str, Scenario]]) -> bool:
    """Whether the next scenario fills a disk.

    It gets a new site, as the databases of a used one have free pages that they could still write
    to.
    """
    return bool(waiting) and waiting[0][1] is full_disk


def _unless_interrupted(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    if not isinstance(context.get("exception"), KeyboardInterrupt):
        loop.default_exception_handler(context)


@contextlib.asynccontextmanager
async def _under_load(
    settings: DrillSettings, site: Supervisor, say: Say
) -> AsyncIterator[Harness]:
    plan = site.plan
    items = await discover_items(plan.gateway_urls[0])

    async def supervise() -> None:
        while "restarts" not in settings.without:
            try:
                if not harness.dead_host:
                    site.check()
            except _FAILURES as error:  # The scenario then waits in vain, and fails.
                say(str(error))
                return
            await asyncio.sleep(_SUPERVISE_S)

    async with http_client() as http, asyncio.TaskGroup() as group:
        balancer = Balancer(http, plan.gateway_urls)
        traffic = Traffic(balancer, items, settings.quiet_rps)
        harness = Harness(settings, plan, traffic, balancer, Observer(plan, http), say)
        loops = (
            supervise(),
            balancer.check_forever(),
            traffic.send_forever(),
            harness.observe_forever(),
        )
        tasks = [group.create_task(loop) for loop in loops]
        yield harness
        for task in tasks:
            task.cancel()


async def _play(name: str, scenario: Scenario, harness: Harness) -> ScenarioResult:
    record = harness.record = harness.new_record()
    harness.balancer.retries = 0
    await harness.traffic.count_into(record.answers)
    began_s, errors = time.time(), []
    try:
        await asyncio.to_thread(harness.reset)
        await harness.until_home()
        await asyncio.sleep(_LEAD_IN_S)
        await scenario(harness)
    except _FAILURES as error:
        errors.append(str(error))
    await harness.traffic.count_into(Answers())
    try:
        await _read_final_state(harness, began_s)
    except _FAILURES as error:
        errors.append(f"what it had acknowledged cannot be read: {error}")

    problems, answers = [*broken_rules(record, harness.settings.promised), *errors], record.answers
    return ScenarioResult(
        name=name,
        passed=not problems,
        failed_requests=answers.failures.total(),
        recovered_s=None if errors else round(max(record.recoveries_s), 1),
        problems=problems,
        requests=answers.requests,
        degraded=answers.degraded,
        retried=harness.balancer.retries,
        slowest_ms=round(1000 * answers.slowest_s),
        acknowledged_events=len(answers.acknowledged_events),
        duration_s=round(time.time() - began_s, 1),
    )


async def _read_final_state(harness: Harness, since_s: float) -> None:
    record, observer = harness.record, harness.observer
    record.violations = await observer.violations()
    record.stored_events = await asyncio.to_thread(observer.stored_events)
    entries = await asyncio.to_thread(harness.admin.history, _ALL_ENTRIES)
    record.entries = [entry for entry in entries if entry.time.timestamp() >= since_s]
    record.kept = await asyncio.to_thread(observer.kept)
