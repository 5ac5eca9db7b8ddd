"""Keeps one job running on whatever GPUs are lent, through recalls and resizes."""

import asyncio
from collections.abc import Sequence

from gputide.controller.jobs import Job
from gputide.controller.loan import Loan
from gputide.controller.mover import Mover
from gputide.controller.training_host import TrainingHost
from gputide.lending.snapshot import Stage

RECALL = "the recall"


class Borrower:
    def __init__(self, movers: Sequence[Mover], host: TrainingHost) -> None:
        self._movers = movers
        self._host = host
        self._task: asyncio.Task[None] | None = None
        self.loan: Loan | None = None
        # Recalled, and waiting for the job to let go. No lend can take one back.
        self._called_back: set[Mover] = set()

    @property
    def has_trial(self) -> bool:
        return any(mover.on_trial for mover in self._movers)

    def stage(self, mover: Mover) -> Stage:
        if mover.use == "quarantined":
            return "quarantined"
        if mover.on_trial:
            return "trial"
        if mover.goal == "serving" or mover in self._called_back:
            return "serving" if mover.use == "serving" else "returning"
        return "lent" if mover.use == "training" else "leaving"

    def lent(self) -> list[Mover]:
        return [mover for mover in self._movers if self.stage(mover) in ("leaving", "lent")]

    def run(self, job: Job) -> None:
        """A job that is running goes on until its new GPUs have arrived."""
        if self.loan is None:
            self.loan = Loan(job, self.lent(), self._host)
            self._task = asyncio.create_task(self.loan.run())

    def adopt(self, job: Job, gpus: Sequence[str]) -> list[Mover]:
        """Returns those that a recall had asked for. Which is not stored, so it is all or none."""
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
        self._called_back.update(movers)
        return movers

    def grow_if_ready(self, grace_s: float) -> None:
        lent = self.lent()
        arrived = all(mover.use == "training" for mover in lent)
        if self.loan and not self.loan.stopping and arrived and set(lent) > set(self.loan.movers):
            self.loan.attempt.stop("a resize", grace_s)

    def drop_quarantined(self, grace_s: float) -> None:
        """The job starts again on those that are left."""
        if self.loan and any(mover.use == "quarantined" for mover in self.loan.movers):
            self.loan.attempt.stop("the loss of a GPU", grace_s)

    def give_back(self, movers: Sequence[Mover], grace_s: float) -> None:
        for mover in movers:
            if self.loan and mover in self.loan.movers:
                self._called_back.add(mover)
                self.loan.attempt.stop(RECALL, grace_s)
            else:
                mover.send("serving")

    def collect(self) -> Loan | None:
        """Returns the loan if it has just ended, and sends its recalled GPUs home."""
        if not (self._task and self._task.done()):
            return None
        loan, task, self.loan, self._task = self.loan, self._task, None, None
        task.result()
        while self._called_back:
            self._called_back.pop().send("serving")
        return loan
