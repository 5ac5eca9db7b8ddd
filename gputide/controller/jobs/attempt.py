"""One run of a job's command, from its start to what is recorded of its end."""

import asyncio
import contextlib
import logging
import math
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import TypeVar

from gputide.api.jobs import Job, signal_of
from gputide.base.errors import GputideError, HostError
from gputide.controller.jobs.context import JobContext
from gputide.controller.jobs.leases import LeaseDiedError, Leases
from gputide.controller.jobs.monitor import JobMonitor
from gputide.controller.journal.events import WorkLost
from gputide.controller.silence import AGENT_SILENCE_S
from gputide.fabric.agent.messages import LeaseStatus

log = logging.getLogger(__name__)
Read = TypeVar("Read")

_ASK_S = 5
# The least time that the hosts get to say how a job has ended.
_LAST_LOOK_S = 2
_READ_S = 60
_READ_WHEN_STOPPING_S = 1
_GLANCE_S = 0.05


class Attempt:
    def __init__(self, job: Job, leases: Leases, site: JobContext) -> None:
        self.told_at_s: float | None = None
        self._id = job.id
        self._leases = leases
        self._site = site
        self._kill_at_s = math.inf
        self._occasion = ""
        self._assessing: asyncio.Task[None] | None = None

    @property
    def stopping(self) -> bool:
        return self._kill_at_s < math.inf

    def stop(self, occasion: str, grace_s: float) -> None:
        """Sets the job's deadline. `_wait_for_the_end` then asks it to stop."""
        site, before = self._site, (self._occasion, self._kill_at_s)
        self._occasion, self._kill_at_s = occasion, min(self._kill_at_s, site.clock() + grace_s)
        if (self._occasion, self._kill_at_s) != before:
            stop_by = site.jobs.now() + timedelta(seconds=self._kill_at_s - site.clock())
            site.jobs.amend(self._id, occasion=occasion, stop_by=stop_by)

    def hasten(self, occasion: str, grace_s: float) -> None:
        """As `stop`, but a job that is already stopping keeps its occasion."""
        self.stop(self._occasion or occasion, grace_s)

    async def follow(self) -> None:
        monitor = JobMonitor(self._site.jobs.get(self._id), self._leases, self._site)
        try:
            with monitor.watching():
                lease = await self._wait_for_the_end(monitor)
        except HostError:
            monitor.count()
            self._assess_loss()
            raise
        monitor.count()
        await self._settle(lease)

    async def leases(self, hosts: Iterable[str]) -> dict[str, LeaseStatus]:
        """Its leases on those hosts. It waits out a short silence, but never past the deadline."""
        site = self._site
        give_up_at_s = site.clock() + AGENT_SILENCE_S
        while True:
            try:
                return await self._leases.status(hosts, max(_LAST_LOOK_S, self._left_s()))
            except HostError as error:
                is_late = site.clock() >= min(give_up_at_s, self._kill_at_s)
                if is_late or isinstance(error, LeaseDiedError):
                    raise
            await asyncio.sleep(site.poll_s)

    def _left_s(self) -> float:
        return self._kill_at_s - self._site.clock()

    async def _wait_for_the_end(self, monitor: JobMonitor) -> LeaseStatus:
        site = self._site
        limit_s = site.jobs.get(self._id).time_limit_s or math.inf
        while (lease := await self._look()).job_exit_code is None:
            if site.clock() >= self._kill_at_s:
                break  # `Loan.run` now ends the leases, which kills the job.
            if stalled := monitor.stall.verdict():
                monitor.count()
                raise GputideError(f"it stalled: {stalled}; see policy.job_stall_s")
            if monitor.ran_s >= limit_s and not self.stopping:
                self.stop("its time limit", site.policy.job_stop_s)
            if not self.stopping and self._has_lost_its_copy():
                self.stop("the loss of its staged data", site.policy.job_stop_s)
            if self.stopping and self.told_at_s is None:
                await self._ask_to_stop()
            await asyncio.sleep(site.poll_s)
        return lease

    async def _look(self) -> LeaseStatus:
        """The lease that runs the job's command. What NCCL chose is noted on the way."""
        jobs, leases = self._site.jobs, await self.leases(self._leases.gpus)
        # The slowest way between two hosts sets the pace of all.
        chosen = max((each.transport for each in leases.values() if each.transport), default=None)
        if chosen and self._leases.others and chosen != jobs.get(self._id).transport:
            jobs.amend(self._id, transport=chosen)
        # Any host may have killed the job's workers for their memory.
        killed_for = next(filter(None, (each.job_killed_for for each in leases.values())), None)
        return leases[self._leases.head].model_copy(update={"job_killed_for": killed_for})

    def _has_lost_its_copy(self) -> bool:
        """Whether its staged data was removed, as happens to a copy that cannot be refreshed."""
        given, staging = self._site.jobs.get(self._id).ledger.staged, self._site.staging
        copies = ((staging.copy(self._id, host), folder) for host, folder in given.items())
        return any(copy and copy.state != "copying" and copy.folder != was for copy, was in copies)

    async def _ask_to_stop(self) -> None:
        """Tells the job to stop. If a host does not answer, the next poll tries again."""
        site = self._site
        with contextlib.suppress(HostError, TimeoutError):
            async with asyncio.timeout(min(_ASK_S, self._left_s())):
                await self._leases.ask_job_to_stop()
            self.told_at_s = site.clock()

    async def _settle(self, lease: LeaseStatus) -> None:
        jobs, workspaces, code = self._site.jobs, self._site.workspaces, lease.job_exit_code
        job = jobs.get(self._id)
        if code and lease.job_killed_for:  # Queueing it again would repeat that.
            reason = f"failed: it was killed, as {lease.job_killed_for}"
            jobs.finish(job.id, "failed", reason, exit_code=code, signal=signal_of(code))
        elif code is None:
            self._assess_loss()
            why = f"it did not stop in time for {self._occasion}, and was killed"
            jobs.requeue(job.id, "killed", why)
        elif lease.job_told_to_stop and self.stopping:
            jobs.amend(job.id, silent_s=0)  # It has answered.
            jobs.requeue(job.id, "saved", f"it stopped for {self._occasion}")
        elif lease.job_told_to_stop:
            raise HostError("an earlier controller stopped it, and did not record why")
        elif code != 0:
            error, signal = await self._read(workspaces.last_error, job), signal_of(code)
            how = f"exit code {code} ({signal})" if signal else f"exit code {code}"
            reason = f"failed with {how}; see `gputide jobs logs {job.id}`"
            jobs.finish(job.id, "failed", reason, exit_code=code, signal=signal, error=error)
        else:
            result = await self._read(workspaces.result, job)
            reason = f"trained {result['version']}: {result['reason']}" if result else "succeeded"
            jobs.finish(job.id, "succeeded", reason, exit_code=code, result=result)

    async def _read(self, read: Callable[[Job], Read], job: Job) -> Read | None:
        """Reads from the job's folder. None if the disk is so slow that a recall would be late."""
        give_up_at_s = self._site.clock() + _READ_S
        reading = asyncio.ensure_future(self._site.workspaces.in_thread(read, job))
        while not reading.done():
            await asyncio.wait([reading], timeout=_GLANCE_S)
            if self.stopping:
                give_up_at_s = min(give_up_at_s, self._site.clock() + _READ_WHEN_STOPPING_S)
            if self._site.clock() >= min(give_up_at_s, self._kill_at_s):
                break
        return reading.result() if reading.done() else None

    def _assess_loss(self) -> None:
        """Records the unsaved work. It runs in the background, as the disk may be slow."""
        site, job, killed = self._site, self._site.jobs.get(self._id), self._site.jobs.now()
        told = killed - timedelta(seconds=site.clock() - (self.told_at_s or site.clock()))

        async def assess() -> None:
            loss = await site.workspaces.in_thread(site.workspaces.lost_work, job, told, killed)
            site.jobs.add_loss(
                WorkLost(job_id=job.id, seconds=round(loss.seconds, 1), steps=loss.steps)
            )

        self._assessing = asyncio.create_task(assess())
