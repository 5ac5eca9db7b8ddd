"""Watches one attempt from outside: records it, counts its time, and looks for a stall."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence
from datetime import timedelta

from gputide.api.jobs import Job, JobLedger
from gputide.base.errors import HostError
from gputide.controller.jobs.context import JobContext
from gputide.controller.jobs.leases import Leases
from gputide.controller.jobs.sizing import follow_diagnosis
from gputide.fabric.agent.messages import LeaseUsage
from gputide.fabric.telemetry.readings import GpuReading
from gputide.recording.telemetry import Sample

# Even a job that hangs prints as it starts, and making a CUDA context shows as a blip or two.
_START_UP_S = 120
_START_UP_SHARE = 0.25
_BLIPS = 2

log = logging.getLogger(__name__)

_SAMPLE_S = 2
_COUNT_S = 30
_LOOKS_FOR_A_STALL = 30
_AFTER_A_FAULT_S = 60


class StallClock:
    """Notices a job that is silent, or leaves its GPUs idle, for too long over all its attempts.

    Each sign is needed: a rank that hangs in a collective keeps its GPU busy, and a job that waits
    for workers that it can never get keeps printing.
    """

    def __init__(self, stall_s: float, before: JobLedger) -> None:
        self.idle_s = before.idle_s
        self._stall_s = stall_s
        self._start_up_s = min(_START_UP_S, _START_UP_SHARE * stall_s)
        self._carried_s = before.silent_s
        self._age_s = self._wrote_at_s = 0.0
        self._traces: object = None
        self._busy_looks = 0

    @property
    def silent_s(self) -> float:
        return self._carried_s + self._age_s - self._wrote_at_s

    def run(self, seconds: float, gpus: Sequence[GpuReading], lent: int) -> None:
        """Advances the clock by one sample of the GPUs. A missing reading counts for nothing."""
        self._age_s += seconds
        if any(gpu.utilization for gpu in gpus):
            self._busy_looks += 1
            if self._busy_looks > _BLIPS:
                self.idle_s = 0
        elif lent and sum(gpu.utilization == 0 for gpu in gpus) == lent:
            self.idle_s += seconds

    def saw(self, traces: object) -> None:
        if traces != self._traces:
            self._traces, self._wrote_at_s = traces, self._age_s
            if self._age_s > self._start_up_s:
                self._carried_s = 0

    def verdict(self) -> str | None:
        limit_s = self._stall_s
        if self._age_s <= 2 * self._start_up_s:
            return None
        if self.silent_s > limit_s:
            return f"it printed nothing and wrote nothing in its run folder for {limit_s:g} s"
        return f"its GPUs were idle for {limit_s:g} s" if self.idle_s > limit_s else None


class JobMonitor:
    def __init__(self, job: Job, leases: Leases, site: JobContext) -> None:
        self.stall = StallClock(site.policy.job_stall_s, job.ledger)
        self._job = job
        self._leases = leases
        self._gpus = leases.uuids
        self._site = site
        # An adopted job ran on while nobody counted.
        unseen = site.jobs.now() - (job.ledger.counted or site.jobs.now())
        self._began_s = site.clock() - job.ran_s - max(timedelta(), unseen).total_seconds()
        self._writing: asyncio.Task[None] | None = None

    @property
    def ran_s(self) -> float:
        """How long the job has run, over all its attempts."""
        return self._site.clock() - self._began_s

    def count(self) -> None:
        jobs, clocks = self._site.jobs, {"silent_s": self.stall.silent_s}
        clocks |= {"idle_s": self.stall.idle_s, "ran_s": self.ran_s}
        jobs.amend(self._job.id, counted=jobs.now(), **clocks)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        site = self._site
        parts = (
            self._record,
            self._look_for_work,
            self._keep_count,
            lambda: follow_diagnosis(self._job.id, site.jobs, site.workspaces),
        )
        tasks = [asyncio.create_task(self._persevere(part)) for part in parts]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()

    async def _persevere(self, part: Callable[[], Awaitable[None]]) -> None:
        while True:
            try:
                return await part()
            except Exception:
                log.exception("watching %s failed, and the job goes on", self._job.id)
                await asyncio.sleep(_AFTER_A_FAULT_S)

    async def _record(self) -> None:
        site, looked_s = self._site, self._site.clock()
        while True:
            await asyncio.sleep(_SAMPLE_S)
            usage = None
            with contextlib.suppress(HostError):
                usage = await self._leases.usage()
            seconds, looked_s = site.clock() - looked_s, site.clock()
            self.stall.run(seconds, usage.gpus if usage else (), len(self._gpus))
            if usage and (not self._writing or self._writing.done()):
                sample = self._sample(usage)
                writing = site.workspaces.in_thread(site.workspaces.record, self._job, sample)
                self._writing = asyncio.create_task(writing)

    def _sample(self, usage: LeaseUsage) -> Sample:
        site, hosts = self._site, self._leases.gpus
        speed = (copy := site.staging.copy(self._job.id, self._leases.head)) and copy.speed
        return Sample(
            time=usage.time,
            attempt=self._job.attempts,
            num_gpus=len(self._gpus),
            simulated=site.workspaces.simulated,
            gpus_by_host=() if site.pool.training_host else tuple(map(len, hosts.values())),
            transport=site.jobs.get(self._job.id).transport,
            gpus=tuple(usage.gpus),
            host=usage.host,
            job=usage.job,
            ports=tuple(p for p in site.switch_ports() if p.host in hosts or p.gpu in self._gpus),
            # A job may bring data of its own, on another disk.
            disk_speed=speed if speed and speed.disk == usage.job.data_disk else None,
        )

    async def _look_for_work(self) -> None:
        site, workspaces = self._site, self._site.workspaces
        while True:
            await asyncio.sleep(max(1, site.policy.job_stall_s / _LOOKS_FOR_A_STALL))
            self.stall.saw(await workspaces.in_thread(workspaces.traces_of_work, self._job))

    async def _keep_count(self) -> None:
        while True:
            await asyncio.sleep(_COUNT_S)
            self.count()
