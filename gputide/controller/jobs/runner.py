"""Begins, resizes, recalls and collects the loans, and adopts those of an earlier controller."""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence

from gputide.api.jobs import Job
from gputide.base.errors import HostError
from gputide.controller.devices.mover import Mover
from gputide.controller.jobs.context import JobContext
from gputide.controller.jobs.loan import Loan
from gputide.controller.journal.entries import Journal, Placement
from gputide.controller.journal.events import Notice
from gputide.controller.silence import AGENT_SILENCE_S
from gputide.fabric.agent.messages import LeaseStatus

RECALL = "the recall"


class JobRunner:
    def __init__(self, movers: Sequence[Mover], site: JobContext) -> None:
        self._movers = {mover.gpu.uuid: mover for mover in movers}
        self._site = site
        self._tasks: dict[str, asyncio.Task[None]] = {}
        # By the job's id.
        self.loans: dict[str, Loan] = {}

    def borrowers(self) -> dict[Mover, Loan]:
        """The loan of each GPU that is with one, or on its way to one."""
        return {
            mover: loan
            for loan in self.loans.values()
            for mover in (*loan.movers, *loan.gaining)
            if mover.goal == "training"
        }

    def lend(self, job: Job, movers: Sequence[Mover]) -> None:
        """Sends the GPUs to training: for a new loan, or for the job's own to grow."""
        for mover in movers:
            mover.send("training")
        if loan := self.loans.get(job.id):
            loan.gaining += movers
        else:
            self.loans[job.id] = loan = Loan(job, movers, self._site)
            self._tasks[job.id] = asyncio.create_task(loan.run())

    def give_back(self, movers: Sequence[Mover], grace_s: float) -> None:
        borrowers = self.borrowers()
        for mover in movers:
            if (loan := borrowers.get(mover)) and mover in loan.movers:
                mover.recall()
                loan.attempt.stop(RECALL, grace_s)
            else:
                mover.send("serving")

    def resize(self, grace_s: float) -> None:
        """Stops each job that has lost a GPU or gained all its new ones, so that it starts anew."""
        for loan in self.loans.values():
            loan.gaining = [mover for mover in loan.gaining if mover.goal == "training"]
            gained = loan.gaining and all(mover.state == "lent" for mover in loan.gaining)
            if any(mover.use == "quarantined" for mover in loan.movers):
                loan.attempt.stop("the loss of a GPU", grace_s)
            elif gained and not loan.stopping:
                loan.attempt.stop("a resize", grace_s)

    async def stop(self, job_ids: Sequence[str], occasion: str, grace_s: float) -> None:
        """Stops those of these jobs that have a loan, and returns once their loans have ended."""
        if loans := {name: self.loans[name] for name in job_ids if name in self.loans}:
            for loan in loans.values():
                loan.attempt.hasten(occasion, grace_s)
            await asyncio.wait([self._tasks[name] for name in loans])

    def vacate(self, cordons: Mapping[str, str], grace_s: float) -> None:
        """Stops the jobs on cordoned hosts that have no GPU, and so meet no recall."""
        for loan in self.loans.values():
            if not (loan.movers or loan.stopping) and loan.leases.head in cordons:
                loan.attempt.stop(cordons[loan.leases.head], grace_s)

    def collect(self) -> list[Loan]:
        """Returns the loans that have just ended, and sends their recalled GPUs home."""
        ended = [self.loans.pop(name) for name, task in self._tasks.items() if task.done()]
        for loan in ended:
            self._tasks.pop(loan.job.id).result()
            for mover in loan.movers:
                if mover.state == "recalled":
                    mover.send("serving")
        return ended

    async def end_orphans(self, host: str, leases: Mapping[str, LeaseStatus]) -> None:
        """Ends leases that have no GPU and no loan. Any other ends when its GPUs go home."""
        for name, lease in leases.items():
            loan = self.loans.get(name)
            if not (lease.gpus or (loan and host in loan.leases.gpus)):
                with contextlib.suppress(HostError):
                    await self._site.ports.runtime.hosts[host].end_lease(name)

    async def take_over(self, journal: Journal) -> list[Mover]:
        """Adopts the loans that an earlier controller left running, or queues their jobs again.

        Returns the GPUs of the recalls that were under way.
        """
        jobs, placements = self._site.jobs, journal.placements()
        recalled: list[Mover] = []
        running = [job for job in jobs.unfinished() if job.state == "running"]
        # No GPU comes home until this returns, so a job that is due to be killed is not waited for.
        due = [job.ledger.stop_by - jobs.now() for job in running if job.ledger.stop_by]
        patience_s = min([AGENT_SILENCE_S, *(left.total_seconds() for left in due)])
        found = await asyncio.gather(*(self._find(job, placements, patience_s) for job in running))
        for job, movers in zip(running, found, strict=True):
            if movers is None:
                jobs.requeue(job.id, "unseen", "the controller was restarted")
                continue
            text = f"{job.id} has outlived a controller"
            journal.record(Notice(action="job", code="adopted", text=text, job_id=job.id))
            recalled += self._adopt(job, movers)
        return recalled

    def _adopt(self, job: Job, movers: Sequence[Mover]) -> Sequence[Mover]:
        """Takes over a running job. If it was being recalled, returns all of its GPUs.

        The journal does not store which of them the recall had asked for.
        """
        for mover in movers:
            mover.stay_lent()
        self.lend(job, movers)
        occasion, stop_by = job.ledger.occasion, job.ledger.stop_by
        if occasion and stop_by:
            left_s = (stop_by - self._site.jobs.now()).total_seconds()
            self.loans[job.id].attempt.stop(occasion, min(left_s, self._site.policy.job_stop_s))
        if occasion != RECALL:
            return []
        for mover in movers:
            mover.recall()
        return movers

    async def _find(
        self, job: Job, placements: Mapping[str, Placement], patience_s: float
    ) -> list[Mover] | None:
        """The job's GPUs, if the journal and its hosts agree on them."""
        site = self._site
        give_up_at_s = site.clock() + patience_s
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(AGENT_SILENCE_S):
                while True:
                    with contextlib.suppress(HostError):
                        return await self._ask_hosts(job, placements)
                    if site.clock() >= give_up_at_s:
                        break
                    await asyncio.sleep(site.poll_s)
        return None

    async def _ask_hosts(self, job: Job, placements: Mapping[str, Placement]) -> list[Mover] | None:
        ports, movers = self._site.ports, []
        if not job.hosts or not ports.devices.keys() >= set(job.hosts):
            return None
        for host in job.hosts:
            lease = (await ports.runtime.hosts[host].leases()).get(job.id)
            if not lease or (host == job.hosts[0] and lease.job_id != job.id):
                return None
            if host == job.hosts[0] and lease.state == "dead" and lease.job_exit_code != 0:
                return None
            seen, lent = (
                (await ports.devices[host].status()).gpus,
                Placement("training", host, None),
            )
            for gpu in lease.gpus:
                if gpu not in seen or gpu not in self._movers or placements.get(gpu) != lent:
                    return None
                movers.append(self._movers[gpu])
        return movers
