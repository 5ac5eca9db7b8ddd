"""Times each recall, phase by phase, against its deadline."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from gputide.api.status import RecallTimes
from gputide.config.plan import PoolGpu
from gputide.controller.devices.mover import Mover
from gputide.controller.devices.steps import Step
from gputide.controller.journal.entries import Journal, utc_now
from gputide.controller.journal.events import RecallTimed
from gputide.controller.journal.measurements import STOP_JOB, Measurements
from gputide.lending.lender import Lender
from gputide.lending.recall_times import RECALLS_REMEMBERED, MeasuredRecall

# A job is asked to stop even when its recall has no time left.
_LEAST_STOP_S = 1
_NEW_HARDWARE = "new hardware"


@dataclass
class _Recall:
    began_s: float
    movers: Sequence[Mover]
    # False for a trial that was called off, which says nothing of how long a move home takes.
    moves: bool
    stop_job_s: float | None = None
    overdue: bool = False
    met_fault: bool = False
    # The seconds of each step, for each GPU that has served again. It may be lent anew meanwhile.
    home: dict[Mover, dict[str, float]] = field(default_factory=dict)

    @property
    def awaited(self) -> list[Mover]:
        return [mover for mover in self.movers if mover not in self.home]


class RecallTimer:
    def __init__(
        self,
        lender: Lender,
        journal: Journal,
        measurements: Measurements,
        clock: Callable[[], float],
        now: Callable[[], datetime],
    ) -> None:
        self._lender = lender
        self._journal = journal
        self._measurements = measurements
        self._clock = clock
        self._now = now
        self._running: list[_Recall] = []
        # When each GPU that has not served since was recalled. It outlasts quarantine and restarts.
        self._awaited: dict[Mover, datetime] = {}
        # Of the recalls that this controller has measured.
        self.durations_s: list[float] = []
        self.last: RecallTimes | None = None

    def recent(self) -> list[RecallTimes]:
        """The last recalls. Those of earlier hardware, such as simulated, say nothing of this."""
        since = self._journal.mark(_NEW_HARDWARE)
        recalls = self._measurements.recalls(RECALLS_REMEMBERED)
        return [recall for recall in recalls if not since or recall.time >= since]

    def grace_s(self, gpus: int) -> float:
        """The time that a job gets to stop: no more than the way home leaves of the deadline."""
        policy = self._lender.policy
        left_s = self._lender.recall_estimate.grace_s(gpus, policy.recall_deadline_s)
        return min(policy.job_stop_s, left_s)

    def grace_left_s(self, gpu: PoolGpu) -> float:
        """The time to stop for a further job that holds this GPU: what its recall has left."""
        policy, estimate = self._lender.policy, self._lender.recall_estimate
        grace_s = policy.job_stop_s
        for recall in self._awaiting(gpu):
            whole_s = estimate.grace_s(len(recall.movers), policy.recall_deadline_s)
            grace_s = min(grace_s, recall.began_s + whole_s - self._clock())
        return max(grace_s, _LEAST_STOP_S)

    def note_fault(self, gpu: PoolGpu) -> None:
        """Call when the GPU is held up, so that the wait does not pass for the usual way home."""
        for recall in self._awaiting(gpu):
            recall.met_fault = True

    def resume(self, movers: Sequence[Mover]) -> None:
        """Learns from earlier controllers' recalls, and goes on timing those still under way."""
        if not any(mover.was_seen for mover in movers):
            self._journal.set_mark(_NEW_HARDWARE, utc_now())
        for recall in self.recent():
            self._learn(recall)
        self._awaited = {m: at for m in movers if (at := self._journal.mark(_mark(m)))}

    def begin(self, movers: Sequence[Mover]) -> None:
        moves = not all(mover.state == "trial" for mover in movers)
        self._running.append(_Recall(self._clock(), movers, moves))
        for mover in movers:
            self._journal.set_mark(_mark(mover), self._awaited.setdefault(mover, self._now()))

    def awaited_s(self, mover: Mover) -> float:
        """How long ago it was recalled, if it has not served since."""
        return (self._now() - self._awaited[mover]).total_seconds() if mover in self._awaited else 0

    def check(self, *, folder_hangs: bool) -> None:
        for recall in self._running:
            recall.met_fault |= folder_hangs or any(each.health.problem for each in recall.awaited)
            recall.home |= {m: dict(m.took_s) for m in recall.awaited if m.use == "serving"}
        for mover in [each for each in self._awaited if each.use == "serving"]:
            self._journal.clear_mark(_mark(mover))
            del self._awaited[mover]
        self._running = [recall for recall in self._running if not self._is_over(recall)]

    def _awaiting(self, gpu: PoolGpu) -> list[_Recall]:
        return [each for each in self._running if any(mover.gpu == gpu for mover in each.awaited)]

    def _is_over(self, recall: _Recall) -> bool:
        took_s, deadline_s = self._clock() - recall.began_s, self._lender.policy.recall_deadline_s
        if recall.stop_job_s is None and all(mover.goal == "serving" for mover in recall.awaited):
            recall.stop_job_s = took_s
        serving = len(recall.home)
        ended = all(mover.use == "quarantined" for mover in recall.awaited)
        if ended or (took_s > deadline_s and not recall.overdue):
            recall.overdue, gpus = not ended, len(recall.movers)
            is_measured = recall.moves and serving == gpus
            timed = RecallTimed(
                ended=ended,
                serving=serving,
                gpus=gpus,
                took_s=round(took_s, 2),
                deadline_s=deadline_s,
                phases_s=self._measure(recall, took_s).phases_s if is_measured else {},
                gpu_ids=tuple(mover.gpu.id for mover in recall.movers),
            )
            self._journal.record(timed)
        return ended

    def _measure(self, recall: _Recall, took_s: float) -> RecallTimes:
        phases = {STOP_JOB: round(recall.stop_job_s or 0, 2)}
        for steps_s in sorted(recall.home.values(), key=len, reverse=True):
            for phase, seconds in steps_s.items():
                phases[phase] = max(phases.get(phase, 0), round(seconds, 2))
        times = RecallTimes(
            time=utc_now(),
            gpus=len(recall.movers),
            took_s=round(took_s, 2),
            phases_s=phases,
            met_fault=recall.met_fault,
            moves=sum(each.keys() >= {Step.DETACH, Step.ATTACH} for each in recall.home.values()),
        )
        self._measurements.record_recall(times)
        self.durations_s.append(took_s)
        self._learn(times)
        return times

    def _learn(self, times: RecallTimes) -> None:
        self.last = times
        self._lender.recall_estimate.learn(as_measured(times))


def as_measured(times: RecallTimes) -> MeasuredRecall:
    phases = times.phases_s
    moved = phases.keys() >= {Step.DETACH, Step.ATTACH}
    move_s = phases[Step.DETACH] + phases[Step.ATTACH] if moved else None
    start_s = phases.get(Step.START_RANKER)
    return MeasuredRecall(
        times.gpus, times.took_s, phases[STOP_JOB], move_s, start_s, times.met_fault, times.moves
    )


def _mark(mover: Mover) -> str:
    return f"recalled {mover.gpu.uuid}"
