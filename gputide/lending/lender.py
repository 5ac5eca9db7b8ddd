"""Remembers what the policy needs to be shown. A site and `simulate` each drive one of these."""

from collections import deque
from collections.abc import Sequence

from gputide.config.policy import PolicySettings
from gputide.lending import gate
from gputide.lending.forecast import Forecaster
from gputide.lending.policy import decide
from gputide.lending.recall_times import RecallEstimate, ReturnTime
from gputide.lending.recalls import is_overloaded
from gputide.lending.season import Season
from gputide.lending.snapshot import (
    AWAY,
    HOMEWARD,
    Burn,
    Decision,
    Past,
    PoolView,
    Snapshot,
    TrafficEvidence,
)
from gputide.lending.traffic import TrafficLog
from gputide.lending.turning_points import TurningPoints
from gputide.serving.control import Counts
from gputide.serving.settings import SloSettings

# Recalls that show the gate to have been wrong. Each one within the hour lengthens the cool-down.
_SETBACKS = frozenset({"slo", "queue", "trial_failed", "loan_failed"})
_SETBACKS_COUNT_S = 3600
# These say nothing about the traffic, so no cool-down follows.
_ROUTINE = frozenset({"done", "surplus", "too_few", "freeze", "kept", "shadow"})
_QUEUE_READINGS = 3
_HORIZON_FACTOR = 1.25
# Until one has been measured.
_FIRST_RESTART_S = 25


class Lender:
    def __init__(
        self,
        policy: PolicySettings,
        slo: SloSettings,
        season: Season,
        now_s: float,
        return_time: ReturnTime,
        max_gap_s: float = gate.STALE_AFTER_S,
    ) -> None:
        """`return_time` is assumed until recalls have been measured."""
        self.policy = policy
        self.slo = slo
        self.forecaster = Forecaster(season, policy, slo)
        self._calm_s = gate.calm_window_s(policy)
        keep_s = max(gate.EVIDENCE_WINDOW_S, policy.trial_s, gate.BURN_VETOES[-1][0] * self._calm_s)
        self.traffic = TrafficLog(keep_s=keep_s, calm_s=policy.calm_s, max_gap_s=max_gap_s)
        self._started_at_s = self._read_at_s = now_s
        self._queued: deque[int] = deque([0], _QUEUE_READINGS)
        self._past = Past(restart_s=_FIRST_RESTART_S)
        self.recall_estimate = RecallEstimate(return_time)
        # How far the forecast reached at the last decision.
        self.horizon_s = policy.recall_deadline_s
        self._setbacks: deque[float] = deque()
        # The cool-down that begins once these recalled GPUs are home.
        self._cool_down_s = 0.0
        self._awaited: set[str] = set()

    def lendable_gpus(self, gpus: int) -> int:
        """How many of a pool's GPUs are above the floor, and can return by the deadline."""
        above_floor = max(0, gpus - self.policy.min_serving_gpus)
        return self.recall_estimate.most_gpus(above_floor, self.policy.recall_deadline_s)

    def record(
        self, now_s: float, wall_s: float, counts: Sequence[Counts | None], queued: int
    ) -> None:
        """Takes the gateways' new counts. A first reading gives no rate, and so is no evidence."""
        self._read_at_s = now_s
        if window := self.traffic.record(now_s, counts):
            self._queued.append(queued)
            self.forecaster.observe(wall_s, window, self.traffic, self.horizon_s)

    def measured_restart(self, took_s: float) -> None:
        self._past = self._past._replace(restart_s=took_s)

    def snapshot(self, pool: PoolView, wall_s: float) -> Snapshot:
        pool = pool._replace(returnable=self._returnable(pool))
        outlook = self.forecaster.outlook(wall_s, self._horizon_s(pool))
        return Snapshot(pool, self._evidence(), outlook, self._past)

    def decide(self, pool: PoolView, now_s: float, wall_s: float) -> Decision:
        if self._cool_down_s:
            self._past = self._past._replace(no_lend_before_s=now_s + self._cool_down_s)
            self._awaited &= {gpu.uuid for gpu in pool.at(*HOMEWARD)}
            if not self._awaited:
                self._cool_down_s = 0
        snapshot = self.snapshot(pool, wall_s)
        self.horizon_s = snapshot.outlook.horizon_s
        decision = decide(snapshot, self.policy, self.slo, now_s)
        if is_overloaded(snapshot, self.slo):
            self._past = self._past._replace(overloaded_at_s=now_s)
        self.note(decision, now_s)
        return decision

    def would_change(self, decision: Decision, snapshot: Snapshot, now_s: float) -> str:
        margin = self.forecaster.margin.over
        points = TurningPoints(snapshot, self.policy, self.slo, now_s, margin, self._cool_down_s)
        return points.would_change(decision)

    def note(self, decision: Decision, now_s: float) -> None:
        if (decision.action, decision.code) == ("lend", "trial"):
            self._past = self._past._replace(trial_began_s=now_s)
        elif decision.action == "recall" and decision.code not in _ROUTINE:
            if decision.code in _SETBACKS:
                self._setbacks.append(now_s)
            while self._setbacks and self._setbacks[0] < now_s - _SETBACKS_COUNT_S:
                self._setbacks.popleft()
            self._cool_down_s = self._calm_s * max(1, len(self._setbacks))
            self._awaited.update(decision.gpus)

    def _returnable(self, pool: PoolView) -> int:
        gpus = len(pool.gpus)
        most = self.recall_estimate.most_gpus(gpus, self.policy.recall_deadline_s)
        return most if most == gpus else max(1, most - self._extra_moves(pool))

    def _horizon_s(self, pool: PoolView) -> float:
        """How far the forecast must reach: past a recall of all that is lent, or may be next.

        Until a recall has been measured, it is the deadline.
        """
        most = min(self.lendable_gpus(len(pool.gpus)), pool.returnable)
        loan = len(pool.at(*AWAY)) or min(most, sum(job.max_gpus for job in pool.jobs) or most)
        # A recall waits at the chassis behind the GPUs that are on their way home already.
        gpus = min(len(pool.gpus), loan + len(pool.at(*HOMEWARD)) + self._extra_moves(pool))
        slowest_s = self.recall_estimate.slowest_s(gpus)
        return self.policy.recall_deadline_s if slowest_s is None else _HORIZON_FACTOR * slowest_s

    def _extra_moves(self, pool: PoolView) -> int:
        """For each of the training host's own GPUs that cannot be lent, another must move."""
        unmoved = self.recall_estimate.unmoved
        return min(len(pool.gpus[unmoved:]), sum(not gpu.lendable for gpu in pool.gpus[:unmoved]))

    def _evidence(self) -> TrafficEvidence:
        traffic, calm_s = self.traffic, self._calm_s
        return TrafficEvidence(
            observed_at_s=max(self._started_at_s, traffic.gateways.observed_at_s),
            moved_at_s=traffic.gateways.moved_at_s(self._read_at_s),
            covered_s=traffic.covered_s,
            rps=traffic.rps,
            calm_peak_rps=traffic.calm_peak_rps,
            queued=min(self._queued),
            record=traffic.last(calm_s, gate.MIN_ANSWERS, gate.EVIDENCE_WINDOW_S),
            recent=traffic.last(gate.BURN_WINDOW_S),
            trial=traffic.since(self._past.trial_began_s),
            burns=tuple(
                Burn(traffic.last(long * calm_s), traffic.last(short * calm_s), limit)
                for long, short, limit in gate.BURN_VETOES
            ),
        )
