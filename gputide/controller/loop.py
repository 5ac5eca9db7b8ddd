"""The reconcile loop: observe, decide, journal, act."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gputide.controller.jobs import Job, JobQueue
from gputide.controller.journal import Journal
from gputide.controller.loan import Loan, TrainingHost
from gputide.controller.mover import Mover
from gputide.controller.policy import decide
from gputide.controller.routing import Routing
from gputide.controller.settings import PolicySettings
from gputide.controller.snapshot import Decision, GpuView, JobView, LoanView, Snapshot
from gputide.errors import UsageError
from gputide.serving.settings import SloSettings


@dataclass
class _Recall:
    began_s: float
    overdue: bool = False


class Controller:
    def __init__(
        self,
        *,
        movers: Sequence[Mover],
        routing: Routing,
        training_host: TrainingHost,
        jobs: JobQueue,
        journal: Journal,
        policy: PolicySettings,
        slo: SloSettings,
        clock: Callable[[], float],
    ) -> None:
        """`movers` come in the order in which to lend their GPUs."""
        self.movers = movers
        self.decision = Decision("hold", "starting", "the controller is starting")
        self._routing = routing
        self._training_host = training_host
        self._jobs = jobs
        self._journal = journal
        self._policy = policy
        self._slo = slo
        self._clock = clock
        self._loan: tuple[Loan, asyncio.Task[None]] | None = None
        self._recall: _Recall | None = None

    @property
    def lendable_gpus(self) -> int:
        return max(0, len(self.movers) - self._policy.min_serving_gpus)

    def recover(self) -> None:
        """Picks up after an earlier controller: rankers serve on, and a loan is over."""
        serving = self._journal.settled_gpus("serving")
        for mover in self.movers:
            if mover.gpu.uuid in serving:
                self._routing.add(mover.gpu.uuid, mover.gpu.home)
        for job in self._jobs.unfinished():
            self._jobs.requeue(job.id, "the controller was restarted")

    def reconcile(self) -> None:
        self._close_finished_loan()
        self._time_recall()
        decision = decide(self.observe(), self._policy, self._slo, self._clock())
        self._record(decision)
        if decision.action == "lend":
            self._lend(decision)
        elif decision.action == "recall":
            self._begin_recall()

    def observe(self) -> Snapshot:
        routing, loan = self._routing, self._loan[0] if self._loan else None
        job = None if loan else next(iter(self._jobs.unfinished()), None)
        return Snapshot(
            gpus=tuple(
                GpuView(
                    mover.gpu.uuid,
                    mover.use,
                    lent=mover.goal == "training",
                    capacity_rps=routing.ranker_rps(mover.gpu.uuid),
                    barred=mover.barred,
                )
                for mover in self.movers
            ),
            cpu_rps=routing.cpu_rps(),
            traffic=routing.traffic(),
            observed_at_s=routing.observed_at_s,
            loan=LoanView(loan.job.id, loan.recalled) if loan else None,
            waiting=JobView(job.id, job.min_gpus, job.max_gpus) if job else None,
        )

    def cancel(self, job_id: str) -> Job:
        job = self._jobs.get(job_id)
        if job.finished and job.state != "cancelled":
            raise UsageError(f"{job.id} has already {job.state}, so there is nothing to cancel")
        self._jobs.finish(job.id, "cancelled", "cancelled by a user")
        if self._loan and self._loan[0].job.id == job.id:
            self._loan[0].kill_in(0)
        else:
            self._training_host.workspaces.tidy(job)
        return self._jobs.get(job_id)

    def _record(self, decision: Decision) -> None:
        """A hold is journalled when its kind of reason changes, not whenever its figures do."""
        before, self.decision = self.decision, decision
        same_kind = (before.code, before.job_id) == (decision.code, decision.job_id)
        if not (same_kind and before.action == decision.action == "hold"):
            self._journal.record(decision.action, decision.code, decision.reason, decision.job_id)

    def _lend(self, decision: Decision) -> None:
        assert decision.job_id is not None
        for mover in self.movers:
            mover.send("training" if mover.gpu.uuid in decision.gpus else "serving")
        lent = [mover for mover in self.movers if mover.goal == "training"]
        loan = Loan(self._jobs.get(decision.job_id), lent, self._training_host)
        self._loan = loan, asyncio.create_task(loan.run())

    def _begin_recall(self) -> None:
        self._recall = _Recall(self._clock())
        if self._loan:
            self._loan[0].recall(self._policy.job_stop_s)
        else:
            self._send_all_home()

    def _close_finished_loan(self) -> None:
        if not (self._loan and self._loan[1].done()):
            return
        (loan, task), self._loan = self._loan, None
        task.result()
        if loan.failure and not loan.recalled:
            reason = f"the loan to {loan.job.id} broke down: {loan.failure}"
            self._journal.record("recall", "loan_failed", reason, loan.job.id)
            self._begin_recall()
        elif loan.recalled:
            self._send_all_home()

    def _send_all_home(self) -> None:
        for mover in self.movers:
            mover.send("serving")

    def _time_recall(self) -> None:
        if not self._recall:
            return
        took_s, deadline_s = self._clock() - self._recall.began_s, self._policy.recall_deadline_s
        serving = sum(mover.use == "serving" for mover in self.movers)
        reason = (
            f"{serving} of {len(self.movers)} GPUs serve {took_s:.0f} s after the recall; "
            f"the deadline is {deadline_s:g} s"
        )
        if all(mover.use in ("serving", "quarantined") for mover in self.movers):
            self._journal.record("move", "recall_done", reason)
            self._recall = None
        elif took_s > deadline_s and not self._recall.overdue:
            self._journal.record("move", "recall_overdue", reason)
            self._recall.overdue = True
