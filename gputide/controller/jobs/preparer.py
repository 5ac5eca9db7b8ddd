"""Gets jobs' code and data ready before any GPU is lent, and clears them away afterwards."""

import asyncio
import logging
import math
from collections.abc import Collection, Coroutine, Sequence
from functools import partial

from gputide.api.jobs import Job
from gputide.base.errors import GputideError, HostError
from gputide.controller.jobs.context import JobContext
from gputide.controller.jobs.sizing import inherit_cap
from gputide.controller.jobs.staging import PATIENCE_S
from gputide.lending.gate import calm_window_s
from gputide.models.errors import ModelsError

log = logging.getLogger(__name__)

_SWEEP_S = 3600
_DIAGNOSIS_S = 60
# A job that is to take over lent GPUs must be ready at a moment's notice, so its data may be older.
_STANDING_BY_S = 1800
# Data stays fresh for this many times as long as it took to get ready, or it would never be.
_COST_FACTOR = 3


class Preparer:
    def __init__(self, site: JobContext) -> None:
        self._staging = site.staging
        self._jobs = site.jobs
        self._workspaces = site.workspaces
        self._policy = site.policy
        self._clock = site.clock
        # The jobs that may have something to clear away, and how long each one's export took.
        self._known = {job.id: job for job in site.jobs.unfinished()}
        self._export_s: dict[str, float] = {}
        self._task: asyncio.Task[None] | None = None
        self._task_began_s = self._sweep_at_s = -math.inf
        for job in self._known.values():
            if job.state == "running":
                self._staging.keep_on(job.id, job.hosts)
            elif job.attempts or job.data_as_of:
                self._staging.add(job.id)

    def ready_on(self, job: Job, *, gpus_are_lent: bool) -> frozenset[str]:
        """The hosts that have the job's data, if that is fresh."""
        hosts = self._staging.ready_on(job.id)
        fresh_s = calm_window_s(self._policy) + (2 * _STANDING_BY_S if gpus_are_lent else 0)
        return frozenset() if hosts and self._is_older(job, fresh_s) else hosts

    def unfit_hosts(self, job: Job, ready_on: Collection[str]) -> frozenset[str]:
        """The hosts that will not soon be ready for it: all, if it waits behind a long export."""
        is_held_up = self._is_busy and self._clock() - self._task_began_s > PATIENCE_S
        if is_held_up and not ready_on:
            return self._staging.hosts
        return self._staging.unfit_hosts(job.id)

    def attend(self, upcoming: Sequence[str], borrowers: Collection[str], *, awaited: bool) -> None:
        """Starts what is due, for one job at a time. `awaited`: a loan waits only for data."""
        for job_id in filter(self._staging.has, upcoming):
            self._staging.add(job_id)
        self._staging.attend()
        if self._is_busy:
            return
        unfinished = {job.id: job for job in self._jobs.unfinished()}
        self._known |= unfinished
        ended = [self._known.pop(name) for name in self._known.keys() - {*borrowers, *unfinished}]
        if ended or self._clock() >= self._sweep_at_s:
            self._begin(self._clear_away(ended))
            return
        waiting = (unfinished[n] for n in upcoming if n in unfinished and n not in borrowers)
        if job := next((job for job in waiting if self._is_due(job, awaited, borrowers)), None):
            self._staging.drop(job.id)
            self._begin(self._prepare(job))

    @property
    def _is_busy(self) -> bool:
        return bool(self._task and not self._task.done())

    def _begin(self, work: Coroutine[None, None, None]) -> None:
        self._task, self._task_began_s = asyncio.create_task(work), self._clock()

    def _is_due(self, job: Job, awaited: bool, borrowers: Collection[str]) -> bool:
        if not self._staging.has(job.id):
            return True
        if not self._staging.ready_on(job.id):
            return False
        if borrowers and self._is_older(job, calm_window_s(self._policy) + _STANDING_BY_S):
            return True
        return awaited and not self.ready_on(job, gpus_are_lent=False)

    def _is_older(self, job: Job, limit_s: float) -> bool:
        """Whether its data is too old. A job that has started keeps its data, so as to resume."""
        if job.attempts or not job.data_as_of:
            return False
        age_s = (self._jobs.now() - job.data_as_of).total_seconds()
        cost_s = self._export_s.get(job.id, 0) + self._staging.took_s(job.id)
        return age_s > limit_s + _COST_FACTOR * cost_s

    async def _prepare(self, job: Job) -> None:
        jobs, as_of, limit_s = self._jobs, self._jobs.now(), self._policy.job_stall_s
        if not job.attempts:
            jobs.amend(job.id, data_as_of=None)
        try:
            async with asyncio.timeout(limit_s):
                await self._workspaces.in_thread(self._workspaces.prepare, job)
            await self._inherit_cap(job)
        except TimeoutError:
            jobs.finish(job.id, "failed", f"failed: its folder was not ready after {limit_s:g} s")
        except GputideError as error:
            jobs.finish(job.id, "failed", f"failed: {error}")
        except Exception as error:  # One job must not bring the controller down at every start.
            log.exception("%s could not be prepared", job.id)
            jobs.finish(job.id, "failed", f"failed: {error!r}; see logs/controller.log")
        else:
            if not job.attempts:
                jobs.amend(job.id, data_as_of=as_of)
            self._export_s[job.id] = (jobs.now() - as_of).total_seconds()
            self._staging.add(job.id)

    async def _inherit_cap(self, job: Job) -> None:
        try:
            async with asyncio.timeout(_DIAGNOSIS_S):
                await inherit_cap(job, self._jobs, self._workspaces)
        except Exception:  # One bad recording must not fail every later retraining.
            log.exception("%s runs uncapped, as the last retraining has no diagnosis", job.id)

    async def _clear_away(self, ended: list[Job]) -> None:
        self._sweep_at_s = self._clock() + _SWEEP_S
        for job in ended:
            self._staging.drop(job.id)
            self._export_s.pop(job.id, None)
        workspaces, in_use = self._workspaces, list(self._known.values())
        retrainings = [j for j in self._jobs.all() if j.finished and not j.command]
        retrainings = [job for job in retrainings if job.id not in self._known]
        for chore in (
            partial(workspaces.share_begun, in_use),
            partial(workspaces.sweep, ended, in_use),
            partial(workspaces.prune, retrainings),
        ):
            try:
                await workspaces.in_thread(chore)
            except (OSError, HostError, ModelsError) as error:
                log.warning("jobs' folders could not be tidied: %s", error)
