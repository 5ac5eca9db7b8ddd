"""Samples the controller once a second for the stored telemetry, and reads that for the admin API.

The file is touched only in threads of its own, so a disk that hangs holds up nothing else.
"""

import asyncio
import heapq
import logging
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

from gputide.api.telemetry import CPU
from gputide.base.side_thread import SideThread
from gputide.config.state import StateFolder
from gputide.controller.loop import Controller
from gputide.insight.telemetry.database import FINEST_S, DamagedTelemetryError
from gputide.insight.telemetry.reader import TelemetryReader
from gputide.insight.telemetry.series import (
    DEVICE_NAMES,
    Batch,
    GatewayRun,
    Scope,
    StoredStint,
    named_buckets,
    named_counts,
)
from gputide.insight.telemetry.writer import TelemetryWriter
from gputide.lending import gate
from gputide.lending.snapshot import Snapshot
from gputide.lending.traffic import RATE_WINDOW_S, Window

# After a longer pause, or a clock set back, nothing is known of the time between.
_LONGEST_PAUSE_S = 15
# This many ended stints are kept while they cannot be stored.
_MOST_UNSTORED_STINTS = 10_000

_LATE_S = 5

_SAMPLE_S = 1

log = logging.getLogger(__name__)

_AFTER_A_FAULT_S = 60
# Batches that wait for the disk. Beyond them, readings leave a gap and counts catch up later.
_MOST_WAITING = 6

T = TypeVar("T")


class Recorder:
    """Samples the controller, and hands each batch to the writer's thread."""

    def __init__(self, controller: Controller, state: StateFolder, *, simulated: bool) -> None:
        keep_days = controller.config.telemetry.keep_days
        self._sampler = _Sampler(controller)
        self._writer = TelemetryWriter(state.telemetry, keep_days, simulated=simulated)
        self._now = controller.now
        self._writing = ThreadPoolExecutor(1, "telemetry-write")
        self._reading = SideThread("readings of telemetry", most_waiting=64)
        self._waiting: asyncio.Queue[Batch] = asyncio.Queue(_MOST_WAITING)

    @property
    def problem(self) -> str | None:
        if self._waiting.full():
            return f"telemetry is not being stored: a write to {self._writer.path} hangs"
        return self._writer.problem

    async def run(self) -> None:
        while True:
            try:
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(self._sample())
                    tasks.create_task(self._write())
            except Exception:
                log.exception("recording telemetry failed, and the site goes on")
                self._writer.problem = "telemetry is not being stored; see logs/controller.log"
                await asyncio.sleep(_AFTER_A_FAULT_S)

    async def read(self, question: Callable[[TelemetryReader], T]) -> T:
        reader = TelemetryReader(self._writer.path)
        try:
            return await self._reading.run(lambda: question(reader))
        except DamagedTelemetryError:
            self._writer.damaged = True
            raise

    async def _sample(self) -> None:
        batch = Batch(self._now().timestamp())
        while True:
            # In the middle of each second, so that every step gets as many samples.
            await asyncio.sleep(1.5 * _SAMPLE_S - self._now().timestamp() % _SAMPLE_S)
            now_s = self._now().timestamp()
            if now_s // FINEST_S != batch.time_s // FINEST_S:
                if not self._waiting.full():
                    self._waiting.put_nowait(batch)
                batch = Batch(now_s)
            self._sampler.sample(now_s, batch)

    async def _write(self) -> None:
        loop, stints = asyncio.get_running_loop(), self._sampler.stints
        while True:
            batch = await self._waiting.get()
            batch.stints = stints.unstored()
            if await loop.run_in_executor(self._writing, self._writer.write, batch):
                stints.mark_stored(batch.stints)


class Stints:
    """Joins samples of the GPUs into stints: times with one use, host and job."""

    def __init__(self) -> None:
        self._open: dict[str, StoredStint] = {}
        self._ended: deque[StoredStint] = deque(maxlen=_MOST_UNSTORED_STINTS)

    def see(self, now_s: float, gpu: str, use: str, host: str | None, job_id: str | None) -> None:
        seen = StoredStint(gpu, use, host, job_id, now_s, now_s)
        if last := self._open.get(gpu):
            follows = 0 <= now_s - last.end_s <= _LONGEST_PAUSE_S
            if follows and last[:4] == seen[:4]:
                seen = last._replace(end_s=now_s)
            else:
                self._ended.append(last._replace(end_s=now_s) if follows else last)
        self._open[gpu] = seen

    def unstored(self) -> list[StoredStint]:
        return [each for each in (*self._ended, *self._open.values()) if each.end_s > each.start_s]

    def mark_stored(self, stints: list[StoredStint]) -> None:
        stored = set(stints)
        self._ended = deque(
            (each for each in self._ended if each not in stored), _MOST_UNSTORED_STINTS
        )


class Forecast(NamedTuple):
    due_s: float
    rps: float
    peak_rps: float
    # False if it was made under a load test or with assumed load. It then says nothing of how
    # well shoppers are foreseen.
    natural: bool


class Forecasts:
    """Keeps each forecast until it falls due, and then compares it with the load."""

    def __init__(self) -> None:
        self._waiting: list[Forecast] = []
        self._due: Forecast | None = None

    def keep(self, forecast: Forecast) -> None:
        heapq.heappush(self._waiting, forecast)

    def settle(self, now_s: float, load: Window | None, batch: Batch) -> None:
        while self._waiting and self._waiting[0].due_s <= now_s:
            self._due = heapq.heappop(self._waiting)
        if not (due := self._due) or now_s - due.due_s > _LATE_S:
            return
        values = {"forecast_rps": due.rps, "forecast_peak_rps": due.peak_rps}
        if load and load.natural and due.natural and not load.assumed:
            rps = load.shoppers / load.seconds
            values |= {
                "forecast_judged_rps": rps,
                "forecast_error_rps": abs(due.rps - rps),
                "forecast_bias_rps": due.rps - rps,
                "forecast_covered": float(rps <= due.peak_rps),
            }
        for name, value in values.items():
            batch.add("site", "site", name, value)


class _Sampler:
    """Adds the controller's present state to a batch."""

    def __init__(self, controller: Controller) -> None:
        self.stints = Stints()
        self._controller = controller
        self._routing = controller.routing
        self._cluster = controller.cluster
        self._clock = controller.clock
        self._forecasts = Forecasts()

    def sample(self, now_s: float, batch: Batch) -> None:
        snapshot = self._controller.observe()
        self._uses(now_s, batch)
        self._traffic(now_s, snapshot, batch)
        self._counts(now_s, batch)
        self._devices(batch)

    def _uses(self, now_s: float, batch: Batch) -> None:
        movers = self._controller.movers
        borrowers = self._controller.runner.borrowers()
        for mover in movers:
            loan = borrowers.get(mover) if mover.use == "training" else None
            job = loan.job.id if loan else None
            self.stints.see(now_s, mover.gpu.id, mover.use, mover.host, job)
        if not movers:
            job = next(iter(self._controller.runner.loans), None)
            self.stints.see(now_s, CPU, "training" if job else "serving", None, job)
        for use in ("serving", "training"):
            batch.add("site", "site", f"{use}_gpus", sum(mover.use == use for mover in movers))

    def _traffic(self, now_s: float, snapshot: Snapshot, batch: Batch) -> None:
        lender, pool, outlook = self._controller.lender, snapshot.pool, snapshot.outlook
        load = lender.traffic.last(RATE_WINDOW_S)
        fresh = self._clock() - snapshot.evidence.observed_at_s <= gate.STALE_AFTER_S
        known = fresh and load.seconds >= RATE_WINDOW_S
        self._forecasts.settle(now_s, load if known else None, batch)
        if not known:
            return
        capacity_rps = pool.capacity.holds_rps(pool.rankers_rps("serving"), lender.slo)
        batch.add("site", "site", "capacity_rps", capacity_rps)
        batch.add("site", "site", "requests_per_s", load.counted_rps)
        batch.add("site", "site", "shoppers_per_s", load.shoppers / load.seconds)
        due_s = now_s + outlook.horizon_s
        bare_rps = lender.forecaster.bare_rps(now_s, outlook.horizon_s)
        natural = load.natural and not load.assumed
        self._forecasts.keep(Forecast(due_s, bare_rps, outlook.soon_rps, natural))

    def _counts(self, now_s: float, batch: Batch) -> None:
        heard = {url: state for url, state in self._routing.heard.items() if state}
        for url, state in heard.items():
            counts = named_counts(state.counts)
            counts |= named_buckets(state.latency_edges_ms, state.latency_counts)
            batch.runs[state.counts.run] = GatewayRun(url, now_s, counts)
        if heard:
            batch.add("slo", "site", "watched_s", _SAMPLE_S)

    def _devices(self, batch: Batch) -> None:
        def add(scope: Scope, subject: str, reading: object) -> None:
            for name in DEVICE_NAMES[scope]:
                batch.add(scope, subject, name, getattr(reading, name))

        ids = {mover.gpu.uuid: mover.gpu.id for mover in self._controller.movers}
        for host in self._cluster.hosts:
            if not (report := self._cluster.recent_report(host)):
                continue
            for gpu in report.status.readings:
                if gpu.uuid in ids:
                    add("gpu", ids[gpu.uuid], gpu)
            if reading := report.status.host:
                add("host", host, reading)
                for disk in reading.disks:
                    add("disk", f"{host}/{disk.name}", disk)
        for port in self._cluster.recent_ports():
            add("port", port.id, port)
