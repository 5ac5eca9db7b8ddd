"""Loans: a job's use of lent GPUs, through recalls, resizes and controller restarts."""

import asyncio
import contextlib
import logging
from collections.abc import Mapping, Sequence

from gputide.api.jobs import Job
from gputide.base.errors import GputideError, HostError
from gputide.config.credentials import new_token
from gputide.controller.devices.mover import Mover
from gputide.controller.devices.steps import lease_details
from gputide.controller.jobs.attempt import Attempt, LeaseDiedError
from gputide.controller.jobs.training_host import AGENT_SILENCE_S, LEASE, TrainingHost
from gputide.controller.journal.entries import Journal, Placement
from gputide.controller.journal.events import (
    Notice,
)
from gputide.fabric.agent.messages import LeaseRequest, LoanCluster

log = logging.getLogger(__name__)

_JOIN_TIMEOUT_S = 180
_LEASE_RESTARTS = 2

RECALL = "the recall"


class Loan:
    """One job's use of lent GPUs. After a controller restart, it adopts the running job."""

    def __init__(self, job: Job, movers: Sequence[Mover], host: TrainingHost) -> None:
        adopted_id = job.ledger.loan_id if job.state == "running" else None
        self.id = adopted_id or host.jobs.next_loan_id()
        self.job = job
        self.movers = movers
        self.attempt = Attempt(job, host)
        self.began_s = host.clock()
        # How long its lease took to start.
        self.lease_start_s: float | None = None
        # Set if the loan, rather than its job, broke down.
        self.failure: str | None = None
        self._gpus = [mover.gpu.uuid for mover in movers]
        self._host = host

    @property
    def stopping(self) -> bool:
        return self.attempt.stopping

    async def run(self) -> None:
        host = self._host
        try:
            if self.job.state == "running" or await self._start():
                await self.attempt.follow(self._gpus)
        except HostError as error:
            self.failure = str(error)
            host.jobs.broke_down(self.job.id, self.failure)
        except GputideError as error:
            host.jobs.finish(self.job.id, "failed", f"failed: {error}")
        except Exception as error:  # One job must not bring the controller down at every start.
            log.exception("%s failed unexpectedly", self.job.id)
            host.jobs.finish(self.job.id, "failed", f"failed: {error!r}; see logs/controller.log")
        # Should this fail, the moves home try again, and detach nothing until it has worked.
        with contextlib.suppress(HostError):
            await host.runtime.end_lease(LEASE)

    async def _start(self) -> bool:
        """Starts the job. Returns False if the loan was called off first."""
        host, job = self._host, self.job
        if not await self._gather() or not host.staging.is_ready(job.id):
            return False
        staged_in = host.staging.copies[job.id].folder
        cluster = LoanCluster(token=new_token(), gpus_by_host={host.name: len(self._gpus)})
        request = host.workspaces.lease(job, self._gpus, cluster, host.staging.copies[job.id])
        asked_s = host.clock()
        if not await self._start_lease(request):
            return False
        self.lease_start_s = host.clock() - asked_s
        if self.stopping or host.jobs.get(job.id).finished:
            return False
        host.jobs.amend(job.id, staged_in=staged_in)
        host.jobs.start(job.id, len(self.movers), self.id)
        await host.runtime.start_job(LEASE, host.workspaces.launch(job))
        return True

    async def _start_lease(self, request: LeaseRequest) -> bool:
        """Starts the lease, again if it dies as it starts: that costs far less than a new loan."""
        for _ in range(_LEASE_RESTARTS):
            try:
                return await self._join(request)
            except LeaseDiedError as error:
                self._host.jobs.remark(self.job.id, "start_failed", str(error))
                if self.stopping:
                    return False
        return await self._join(request)

    async def _join(self, request: LeaseRequest) -> bool:
        host = self._host
        # A lease that an earlier loan failed to end would give its job's exit code as this job's.
        await host.runtime.end_lease(LEASE)
        await host.runtime.start_lease(LEASE, request)
        give_up_at_s = host.clock() + _JOIN_TIMEOUT_S
        while (lease := await self.attempt.lease()).state != "ready":
            if host.clock() > give_up_at_s:
                late = f"the training lease did not join Ray in {_JOIN_TIMEOUT_S} s"
                raise HostError(late + lease_details(lease, host.name))
            if not await self._wait():
                return False
        return True

    async def _gather(self) -> bool:
        """Waits for the GPUs, and checks the job's data meanwhile. False if it is called off."""
        checking = asyncio.create_task(self._host.staging.check())
        while True:
            arrived = all(mover.use == "training" for mover in self.movers)
            if arrived and checking.done() and not self._host.has_departures():
                return True
            # A GPU that could not be moved turns round. The policy decides what the rest do.
            if any(mover.goal != "training" for mover in self.movers) or not await self._wait():
                return False

    async def _wait(self) -> bool:
        await asyncio.sleep(self._host.poll_s)
        return not self.stopping


class JobRunner:
    def __init__(self, movers: Sequence[Mover], host: TrainingHost) -> None:
        self._movers = movers
        self._host = host
        self._task: asyncio.Task[None] | None = None
        self.loan: Loan | None = None

    @property
    def has_trial(self) -> bool:
        return any(mover.state == "trial" for mover in self._movers)

    def lent(self) -> list[Mover]:
        return [mover for mover in self._movers if mover.state in ("leaving", "lent")]

    def run(self, job: Job) -> None:
        """Begins a loan, unless one is under way: its job goes on until the new GPUs arrive."""
        if self.loan is None:
            self.loan = Loan(job, self.lent(), self._host)
            self._task = asyncio.create_task(self.loan.run())

    def adopt(self, job: Job, gpus: Sequence[str]) -> list[Mover]:
        """Takes over a running job. If it was being recalled, returns all of its GPUs.

        The journal does not store which of them the recall had asked for.
        """
        movers = [mover for mover in self._movers if mover.gpu.uuid in gpus]
        for mover in movers:
            mover.stay_lent()
        self.run(job)
        occasion, stop_by = job.ledger.occasion, job.ledger.stop_by
        if self.loan and occasion and stop_by:
            left_s = (stop_by - self._host.jobs.now()).total_seconds()
            self.loan.attempt.stop(occasion, min(left_s, self._host.policy.job_stop_s))
        if occasion != RECALL:
            return []
        for mover in movers:
            mover.recall()
        return movers

    def grow_if_ready(self, grace_s: float) -> None:
        lent = self.lent()
        arrived = all(mover.use == "training" for mover in lent)
        if self.loan and not self.loan.stopping and arrived and set(lent) > set(self.loan.movers):
            self.loan.attempt.stop("a resize", grace_s)

    def drop_quarantined(self, grace_s: float) -> None:
        """Stops a job that has a GPU in quarantine, so that it starts again on the others."""
        if self.loan and any(mover.use == "quarantined" for mover in self.loan.movers):
            self.loan.attempt.stop("the loss of a GPU", grace_s)

    def give_back(self, movers: Sequence[Mover], grace_s: float) -> None:
        for mover in movers:
            if self.loan and mover in self.loan.movers and mover.goal == "training":
                mover.recall()
                self.loan.attempt.stop(RECALL, grace_s)
            else:
                mover.send("serving")

    def collect(self) -> Loan | None:
        """Returns the loan if it has just ended, and sends its recalled GPUs home."""
        if not (self._task and self._task.done()):
            return None
        loan, task, self.loan, self._task = self.loan, self._task, None, None
        task.result()
        for mover in self._movers:
            if mover.state == "recalled":
                mover.send("serving")
        return loan


async def take_over(runner: JobRunner, host: TrainingHost, journal: Journal) -> list[Mover]:
    """Adopts the loan that an earlier controller left running, or queues its job again.

    Returns the GPUs of a recall that was under way.
    """
    if found := await _find_loan(host, journal.placements()):
        job, gpus = found
        journal.record(
            Notice(
                action="job",
                code="adopted",
                text=f"{job.id} has outlived a controller",
                job_id=job.id,
            )
        )
        return runner.adopt(job, gpus)
    for job in host.jobs.unfinished():
        host.jobs.requeue(job.id, "unseen", "the controller was restarted")
    return []


async def _find_loan(
    host: TrainingHost, placements: Mapping[str, Placement]
) -> tuple[Job, list[str]] | None:
    """The job and its GPUs, if the journal and the training host agree on both."""
    running = [job for job in host.jobs.unfinished() if job.state == "running"]
    if not running:
        return None
    # No GPU comes home until this returns, so a job that is due to be killed is not waited for.
    due = [job.ledger.stop_by - host.jobs.now() for job in running if job.ledger.stop_by]
    give_up_at_s = host.clock() + min([AGENT_SILENCE_S, *(left.total_seconds() for left in due)])
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(AGENT_SILENCE_S):
            while True:
                with contextlib.suppress(HostError):
                    return await _ask_host(host, running, placements)
                if host.clock() >= give_up_at_s:
                    break
                await asyncio.sleep(host.poll_s)
    return None


async def _ask_host(
    host: TrainingHost, running: Sequence[Job], placements: Mapping[str, Placement]
) -> tuple[Job, list[str]] | None:
    lease = (await host.runtime.leases()).get(LEASE)
    job = next((job for job in running if lease and lease.job_id == job.id), None)
    if lease and job and (lease.state != "dead" or lease.job_exit_code == 0):
        seen, lent = (await host.devices.status()).gpus, Placement("training", host.name, None)
        if all(gpu in seen and placements.get(gpu) == lent for gpu in lease.gpus):
            return job, lease.gpus
    return None
