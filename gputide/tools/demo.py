"""`demo`: one compressed day on a simulated site.

The demo drives only the traffic and the job queue. The production policy makes every decision.
"""

import asyncio
import contextlib
import gc
import random
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import psutil
import pyarrow as pa

from gputide.api.client import AdminClient, SiteDownError
from gputide.api.jobs import Job, Submission
from gputide.api.status import Entry, Status
from gputide.base.errors import GputideError, UsageError
from gputide.base.wording import count
from gputide.config.plan import Pool, SitePlan
from gputide.fabric.drivers.base import ChassisDriver
from gputide.fabric.drivers.loader import open_driver
from gputide.lending.policy import REFUSALS
from gputide.loadtest.generator import LoadGenerator
from gputide.loadtest.report import LoadReport
from gputide.loadtest.shapes import Stage, constant
from gputide.models.data.events.ingest import add_events
from gputide.models.data.events.store import open_store
from gputide.models.data.events.synthetic import synthetic_events
from gputide.models.data.importing import ImportOptions, read_events
from gputide.runtime.layout import SiteOptions
from gputide.runtime.supervisor import Supervisor, simulated_site
from gputide.tools import text
from gputide.tools.demo_view import DayResult, Frame, View

_MOST_LIVE_EVENTS = 1000
_LEAST_EVENTS = 4

_LOG_END_BYTES = 2000

# The peak, as a share of all GPUs' capacity. It is low because two cores must really score it.
_PEAK_LOAD = 0.25
# Multiples of the gateway CPU's capacity. The peak always needs a GPU, the night none.
_LEAST_PEAK_LOAD = 1.5
_NIGHT_LOAD = 0.3

_RAMP_S = 10
_PEAK_S = 20
_DAWN_LIMIT_S = 600
_NIGHT_LIMIT_S = 900


@dataclass(frozen=True)
class DemoShop:
    """The demo's events, split by when the site gets to know them."""

    name: str
    # All that the morning's model has seen.
    older: pa.Table
    # Stored before the day begins.
    newer: pa.Table
    # The very newest, which shoppers send during the day.
    live: pa.Table

    @classmethod
    def synthetic(cls) -> "DemoShop":
        return cls.split("a synthetic shop", synthetic_events())

    @classmethod
    def from_file(cls, path: Path, options: ImportOptions) -> "DemoShop":
        return cls.split(path.name, read_events([path], options)[0])

    @classmethod
    def split(cls, name: str, events: pa.Table) -> "DemoShop":
        if len(events) < _LEAST_EVENTS:
            raise UsageError(
                f"{name} has {len(events)} usable events, but a day needs {_LEAST_EVENTS}; "
                "give a longer export, or leave out --events"
            )
        half = len(events) // 2
        today = len(events) - min(_MOST_LIVE_EVENTS, max(1, len(events) // 20))
        return cls(name, events[:half], events[half:today], events[today:])

    @property
    def events(self) -> int:
        return len(self.older) + len(self.newer) + len(self.live)

    def requests(self, rng: random.Random) -> Iterator[dict[str, Any]]:
        """Endless requests of shoppers whom both models know, so that each needs scoring."""
        shoppers = self.older["user_id"].unique().to_pylist()
        while True:
            yield {"user_id": rng.choice(shoppers)}

    def live_batches(self, size: int) -> Iterator[list[dict[str, Any]]]:
        rows = [{**row, "timestamp": row["timestamp"].isoformat()} for row in self.live.to_pylist()]
        return (rows[start : start + size] for start in range(0, len(rows), size))


class Observer:
    """What the demo sees of the site from outside: the admin API, and the chassis if it has one."""

    def __init__(self, admin: AdminClient, chassis: ChassisDriver | None, pool: Pool) -> None:
        self._admin = admin
        self._chassis = chassis
        self._pool = pool
        self.status: Status = admin.status()
        self.entries: list[Entry] = []
        self.job: Job | None = None
        self.owners: dict[str, str | None] = {}
        self.max_training_gpus = 0
        # The GPUs that were ever seen on a host where they neither serve nor train.
        self.strays: set[str] = set()
        self._log_offset = 0
        self._log_end = b""

    @property
    def all_serving(self) -> bool:
        gpus = self.status.gpus
        return self.status.rankers == len(gpus) and all(gpu.use == "serving" for gpu in gpus)

    @property
    def job_line(self) -> str:
        """The last line that the job has written, while it runs."""
        if not (self.job and self.job.state == "running"):
            return ""
        lines = self._log_end.decode(errors="replace").strip().splitlines()
        return lines[-1] if lines else ""

    async def look(self) -> list[Entry]:
        """Reads the site's state afresh, and returns the journal's new entries."""
        seen = len(self.entries)
        with contextlib.suppress(SiteDownError):  # A dead controller is started again.
            await asyncio.to_thread(self._ask_controller)
        found = (await self._chassis.inventory()).gpus if self._chassis else self.status.gpus
        self.owners = {gpu.id: gpu.host for gpu in found}
        pool, owners = self._pool, self.owners
        self.strays |= {
            gpu.id
            for gpu in pool.gpus
            if owners[gpu.id] not in (None, gpu.home, pool.trains_on(gpu))
        }
        if (job := self.job) and job.state == "running":
            lent = {
                gpu.id for gpu in self.status.gpus if (gpu.use, gpu.job) == ("training", job.id)
            }
            there = sum(
                gpu.id in lent and owners[gpu.id] == pool.trains_on(gpu) for gpu in pool.gpus
            )
            self.max_training_gpus = max(self.max_training_gpus, min(there, job.gpus))
        return self.entries[seen:]

    def _ask_controller(self) -> None:
        # The job first: a status that is older could still show its GPUs as serving.
        if self.job:
            self.job = self._admin.job(self.job.id)
            output = self._admin.log(self.job.id, self._log_offset)
            self._log_offset += len(output)
            self._log_end = (self._log_end + output)[-_LOG_END_BYTES:]
        self.status = self._admin.status()
        self.entries += self._admin.history(1000, self.entries[-1].id if self.entries else 0)


class Day:
    """The day's script: it sets the traffic, and submits the night's retraining."""

    def __init__(
        self, site: Supervisor, admin: AdminClient, observer: Observer, shop: DemoShop, view: View
    ) -> None:
        self._site = site
        self._admin = admin
        self._observer = observer
        self._shop = shop
        self._view = view
        self._phase = ""
        self._console = f"{site.plan.admin_url}/ (token in {site.plan.state.admin_token})"
        # The controller's token opens every route of the gateway, whatever keys the site has.
        self._key = site.plan.state.gateway_token.read_text()
        self.events_accepted = 0
        self.event_requests_failed = 0

    async def play(self) -> LoadReport:
        plan = self._site.plan
        self._view.say(f"The console is at {self._console}")
        shoppers = LoadGenerator(
            plan.gateway_urls[0],
            self._shop.requests(random.Random(0)),
            threshold_ms=plan.config.slo.threshold_ms,
            test_traffic=False,
            api_key=self._key,
        )
        async with shoppers:
            script = asyncio.create_task(self._script(shoppers))
            try:
                while not script.done():
                    await self._observe(shoppers)
                    await asyncio.wait([script], timeout=0.5)
                script.result()
            finally:
                script.cancel()
        await self._observe(shoppers)
        return shoppers.report()

    async def _script(self, shoppers: LoadGenerator) -> None:
        plan, observer = self._site.plan, self._observer
        gpus, sim, policy = len(plan.pool.gpus), plan.config.sim, plan.config.policy
        peak = max(_PEAK_LOAD * gpus * sim.gpu_rps, _LEAST_PEAK_LOAD * sim.gateway_rps)
        night = _NIGHT_LOAD * sim.gateway_rps

        self._begin("dawn", "a ranker starts on each GPU")
        if not await self._until(lambda: observer.all_serving, _DAWN_LIMIT_S, shoppers, rps=0):
            raise GputideError(f"the rankers did not start; see the logs in {plan.state.logs}")

        self._begin("morning", f"traffic rises to {peak:.0f} req/s, and shoppers' events come in")
        await asyncio.gather(
            shoppers.play([Stage("morning", _RAMP_S, night, peak)]), self._send_live_events()
        )

        self._begin("peak", "the night's retraining is queued already, and asks for all GPUs")
        everything = Submission(min_gpus=gpus - policy.min_serving_gpus)
        observer.job, _ = await asyncio.gather(
            asyncio.to_thread(self._admin.submit, everything),
            shoppers.play(constant(peak, _PEAK_S)),
        )

        self._begin("evening", f"traffic falls to {night:.0f} req/s")
        await shoppers.play([Stage("evening", _RAMP_S, peak, night)])

        # Ray's start-up times cannot be compressed, so the night lasts as long as they need.
        self._begin("night", "quiet until the job has ended and the GPUs are home")
        await self._until(
            lambda: bool(observer.job and observer.job.finished) and observer.all_serving,
            _NIGHT_LIMIT_S + policy.calm_s,
            shoppers,
            rps=night,
        )

        self._begin("next morning", f"traffic rises to {peak:.0f} req/s again")
        await shoppers.play([Stage("morning", _RAMP_S, night, peak)])

    async def _until(
        self, done: Callable[[], bool], limit_s: float, shoppers: LoadGenerator, rps: float
    ) -> bool:
        give_up_at = time.monotonic() + limit_s
        while not done() and time.monotonic() < give_up_at:
            await (shoppers.play(constant(rps, 1)) if rps else asyncio.sleep(0.2))
        return done()

    async def _send_live_events(self) -> None:
        url = f"{self._site.plan.gateway_urls[0]}/v1/events"
        key = {"authorization": f"Bearer {self._key}"}
        async with await asyncio.to_thread(httpx.AsyncClient, headers=key, trust_env=False) as http:
            for batch in self._shop.live_batches(size=50):
                try:
                    reply = await http.post(url, json={"events": batch})
                    self.events_accepted += reply.raise_for_status().json()["accepted"]
                except httpx.HTTPError as error:
                    self.event_requests_failed += 1
                    self._view.say(f"Events were not accepted: {error}")
                await asyncio.sleep(0.3)

    def _begin(self, phase: str, what: str) -> None:
        self._phase = phase
        self._view.say(f"== {phase.capitalize()}: {what}")

    async def _observe(self, shoppers: LoadGenerator) -> None:
        self._site.check()
        observer = self._observer
        for entry in await observer.look():
            self._view.say(f"{entry.action:<6}  {entry.reason}")
        plan = self._site.plan
        frame = Frame(
            self._phase,
            shoppers.recent(5),
            observer.status,
            # Between two hosts of a chassis, a GPU is on none.
            [*(host.name for host in plan.hosts), *([None] if plan.chassis.moves_gpus else [])],
            observer.owners,
            observer.job_line,
            self._console,
        )
        self._view.show(frame)


def run_demo(options: SiteOptions, shop: DemoShop, view: View) -> DayResult:
    state, started, cpu_before = options.state, time.monotonic(), psutil.cpu_times()
    if state.events.exists() or state.models.exists():
        raise UsageError(
            f"{state.root} already holds events or models, which the demo's must not mix with; "
            "give --state-dir a new folder"
        )
    with simulated_site(options, view.say) as site:
        hosts, chassis = len(site.plan.hosts), site.plan.chassis.moves_gpus
        gpus = text.placed(count(options.gpus, "simulated GPU"), hosts, chassis)
        view.say(f"A day at {shop.name} ({shop.events:,} events), on {gpus}. State: {state.root}")
        with open_store(state.events, options.config.store.url) as store:
            add_events(store, shop.older)
            site.start()  # Trains the morning's model on what is stored so far.
            add_events(store, shop.newer)
        view.say(f"The gateway is at {site.plan.gateway_urls[0]}")
        gc.freeze()  # A long collection in this process would be counted as the site's latency.
        day, observer, report = asyncio.run(_play(site, shop, view))
        violations = _violations(site.plan, observer)

    config, cpu_after = options.config, psutil.cpu_times()
    # In the order in which replies first named them.
    versions = list(report.model_versions) or ["none"]
    holds = [entry.code for entry in observer.entries if entry.action == "hold"]
    return DayResult(
        shop=shop.name,
        events=shop.events,
        gpus=options.gpus,
        hosts=hosts,
        chassis=chassis,
        lendable_gpus=options.gpus - config.policy.min_serving_gpus,
        requests=report.requests,
        failed=report.failed + day.event_requests_failed,
        degraded=report.degraded,
        slo_attainment=report.slo_attainment or 0.0,
        slo_target=config.slo.target,
        slo_threshold_ms=config.slo.threshold_ms,
        p50_ms=report.p50_ms,
        p99_ms=report.p99_ms,
        sources=report.sources,
        live_events=day.events_accepted,
        model_before=versions[0],
        model_after=versions[-1],
        max_training_gpus=observer.max_training_gpus,
        gpus_home=sum(observer.owners[gpu.id] == gpu.home for gpu in site.plan.pool.gpus)
        if observer.all_serving
        else observer.status.rankers,
        violations=violations,
        lends=sum(
            entry.action == "lend" and entry.code in ("calm", "ungated")
            for entry in observer.entries
        ),
        lends_refused=sum(code in REFUSALS for code in holds),
        recalls=sum(entry.action == "recall" for entry in observer.entries),
        training=observer.job.result if observer.job else None,
        job_reason=observer.job.reason if observer.job else "",
        duration_s=round(time.monotonic() - started, 1),
        cpu_steal=round(
            (cpu_after.steal - cpu_before.steal) / (sum(cpu_after) - sum(cpu_before)), 4
        ),
    )


def _violations(plan: SitePlan, observer: Observer) -> int:
    """What the chassis has recorded. With none, it is a violation for a GPU to change host."""
    if not plan.chassis.moves_gpus:
        return len(observer.strays)
    return len(httpx.get(f"{plan.chassis_url}/sim/violations", trust_env=False).json())


async def _play(site: Supervisor, shop: DemoShop, view: View) -> tuple[Day, Observer, LoadReport]:
    admin = AdminClient.connect(site.plan.admin_url, site.plan.state.admin_token.read_text())
    chassis = open_driver(site.plan.chassis) if site.plan.chassis.moves_gpus else None
    observer = Observer(admin, chassis, site.plan.pool)
    day = Day(site, admin, observer, shop, view)
    try:
        return day, observer, await day.play()
    finally:
        if chassis:
            await chassis.aclose()
