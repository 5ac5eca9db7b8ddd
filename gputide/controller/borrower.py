"""Keeps one job running on whatever GPUs are lent, through recalls and resizes."""

import asyncio
from collections.abc import Sequence

from gputide.controller.jobs import Job
from gputide.controller.loan import Loan, TrainingHost
from gputide.controller.mover import Mover
from gputide.lending.snapshot import Stage


class Borrower:
    def __init__(self, movers: Sequence[Mover], host: TrainingHost) -> None:
        self._movers = movers
        self._host = host
        self._task: asyncio.Task[None] | None = None
        self.loan: Loan | None = None
        # Recalled, and waiting for the job to let go. No lend can take one back.
        self._called_back: set[Mover] = set()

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

    def grow_if_ready(self, grace_s: float) -> None:
        lent = self.lent()
        arrived = all(mover.use == "training" for mover in lent)
        if self.loan and not self.loan.stopping and arrived and set(lent) > set(self.loan.movers):
            self.loan.stop("a resize", grace_s)

    def drop_quarantined(self, grace_s: float) -> None:
        """The job starts again on those that are left."""
        if self.loan and any(mover.use == "quarantined" for mover in self.loan.movers):
            self.loan.stop("the loss of a GPU", grace_s)

    def give_back(self, movers: Sequence[Mover], grace_s: float) -> None:
        for mover in movers:
            if self.loan and mover in self.loan.movers:
                self._called_back.add(mover)
                self.loan.stop("the recall", grace_s)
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
