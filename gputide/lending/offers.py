"""The first decision: how many GPUs serving can spare, and whether they may leave it now."""

import bisect
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from gputide.base.wording import count
from gputide.config.policy import PolicySettings
from gputide.lending import gate
from gputide.lending.allocation import Grant
from gputide.lending.demand import demand_to_keep, demand_to_lend
from gputide.lending.placement import spans_hosts
from gputide.lending.recalls import deadline_limit
from gputide.lending.snapshot import AWAY, HOMEWARD, GpuView, JobView, PoolView, Snapshot
from gputide.lending.traffic import RATE_WINDOW_S
from gputide.serving.settings import SloSettings


class Refusal(NamedTuple):
    """Why a job gets no GPUs now, or no more."""

    code: str
    reason: str
    # The overrides that it is due to.
    cause: str = ""


class Offer:
    """What serving has to offer at one moment."""

    def __init__(
        self, snapshot: Snapshot, policy: PolicySettings, slo: SloSettings, now_s: float
    ) -> None:
        self._snapshot, self._pool = snapshot, snapshot.pool
        self._policy, self._slo, self._now_s = policy, slo, now_s
        self.demand = demand_to_lend(snapshot, policy, now_s)
        # What the rankers score without 1 GPU, without 2, and so on for as many as may be lent.
        self._left_rps = _left_rps(snapshot.pool, policy)

    @property
    def lendable(self) -> int:
        """The most that could be away at once if there were no load."""
        return len(self._left_rps)

    @cached_property
    def spare(self) -> int:
        """The most that may be away at once, those that are away now included."""
        if self.demand.code == "freeze":
            return 0
        if not self._policy.gate:
            return self.lendable
        sizes = range(1, self.lendable + 1)
        return bisect.bisect(sizes, False, key=lambda n: self.demand.rps >= self.holds_without(n))

    def holds_without(self, gpus: int) -> float:
        """The load that serving holds if that many are away in all."""
        return self._pool.capacity.holds_rps(self._left_rps[gpus - 1], self._slo)

    def least_away(self, job: JobView) -> int:
        """How many GPUs must be away for the job to start, or if it has a loan, to grow."""
        return len(self._pool.at(*AWAY)) + 1 if job.loan else job.min_gpus

    def refusal(self, grant: Grant) -> Refusal | None:
        """Why the grant's GPUs may not leave serving now."""
        refusal = self.objection() or self.restart_cost(grant)
        return refusal or (None if self.can_take(grant.from_serving) else self._moving())

    def objection(self) -> Refusal | None:
        """Why no GPU may leave serving now, however many it could spare."""
        if (closed := self._closed()) or not self._policy.gate:
            return closed
        evidence = self._snapshot.evidence
        if objection := gate.lend_objection(evidence, self._policy, self._slo, self._now_s):
            return Refusal(*objection)
        if (wait_s := self._snapshot.past.no_lend_before_s - self._now_s) > 0:
            return Refusal("cooling", f"cooling down for {wait_s:.0f} s more after a recall")
        return None

    def restart_cost(self, grant: Grant) -> Refusal | None:
        """Why a running job should not be restarted to gain these GPUs."""
        if not (self._policy.gate and (loan := grant.job.loan)):
            return None
        held, more = len(self._pool.away_by_job()[grant.job.id]), len(grant.gpus)
        needed_s = worth_a_restart_s(self._snapshot, held, more, self._policy)
        if self._now_s - loan.began_s >= needed_s:
            return None
        return Refusal(
            "restart_cost",
            f"a restart for {count(more, 'more GPU')} costs "
            f"{held * self._snapshot.past.restart_s:.0f} GPU-seconds, "
            f"which is worth it once the loan has lasted {needed_s:.0f} s",
        )

    def shortage(self, job: JobView) -> Refusal:
        """Why there is no grant for the job."""
        pool, least = self._pool, self.least_away(job)
        needs, others = (1, least - 1) if job.loan else (least, 0)
        if closed := self._closed():
            return closed
        if pool.at(*HOMEWARD) and not pool.borrowers:
            return self._moving()
        fit = [gpu for gpu in pool.gpus if gpu.lendable]
        if (most := min(self.lendable - others, self._within_reach(job, fit))) < needs:
            cause = _why_so_few(pool, self._policy)
            why = f"it needs {count(needs, 'GPU')}, and {max(0, most)} can be lent: {cause}"
            return Refusal("too_few", why, cause)
        if self.spare < least:
            left = f"without {count(least, 'GPU')}, serving holds {self.holds_without(least):.1f}"
            return Refusal(self.demand.code, f"{self.demand.reason}; {left}", self.demand.cause)
        if arriving := [gpu for gpu in pool.at("leaving") if gpu.job == job.id]:
            return Refusal("moving", f"waiting for {count(len(arriving), 'GPU')} to arrive")
        if self._within_reach(job, (gpu for gpu in fit if not gpu.is_stuck)) < needs:
            return self._moving()
        if self._within_reach(job, (gpu for gpu in fit if gpu.host not in job.unfit_hosts)) < needs:
            return Refusal(
                "data", f"its data is not ready on {count(len(job.unfit_hosts), 'host')}"
            )
        return Refusal("taken", "other jobs have the GPUs that it needs, or are next for them")

    def can_take(self, gpus: Sequence[GpuView]) -> bool:
        """Whether these serve, and the others that serve are enough without any that return."""
        pool, policy, leaving = self._pool, self._policy, {gpu.uuid for gpu in gpus}
        staying = [gpu.capacity_rps for gpu in pool.at("serving") if gpu.uuid not in leaving]
        holds_rps = pool.capacity.holds_rps(sum(staying), self._slo)
        return (
            all(gpu.state == "serving" for gpu in gpus)
            and len(pool.at(*AWAY, *HOMEWARD)) + len(gpus) <= pool.returnable
            and sum(rps > 0 for rps in staying) >= policy.min_serving_gpus
            and (self.demand.rps < holds_rps or not policy.gate)
        )

    def grounds(self, gpus: Sequence[GpuView]) -> str:
        """The figures on which these GPUs are tried."""
        capacity, record, slo = self._pool.capacity, self._snapshot.evidence.record, self._slo
        left_rps = max(0.0, self._pool.rankers_rps("serving") - sum(g.capacity_rps for g in gpus))
        latency_ms = 1000 * capacity.latency_s(self.demand.rps, left_rps, slo)
        return (
            f"{self.demand.reason}; what stays holds {capacity.holds_rps(left_rps, slo):.1f}, with "
            f"p{100 * slo.target:g} predicted at {latency_ms:.0f} ms; {record.good} of the last "
            f"{record.answered} requests met {slo.threshold_ms:g} ms"
        )

    def _closed(self) -> Refusal | None:
        if self.demand.code == "freeze":
            return Refusal(self.demand.code, self.demand.reason, self.demand.cause)
        return Refusal("outage", self._pool.outage) if self._pool.outage else None

    def _moving(self) -> Refusal:
        gpus = count(len(self._pool.at(*HOMEWARD)), "GPU")
        return Refusal("moving", f"waiting for {gpus} to arrive")

    def _within_reach(self, job: JobView, gpus: Iterable[GpuView]) -> int:
        """How many of these the job could have: those of one host, or if it may span hosts, all."""
        sizes = Counter(gpu.host for gpu in self._pool.gpus)
        on_host = Counter(gpu.host for gpu in gpus)
        spans = spans_hosts(job, max(sizes.values(), default=0))
        return on_host.total() if spans else max(on_host.values(), default=0)


def why_needed(
    snapshot: Snapshot, uuid: str, policy: PolicySettings, slo: SloSettings, now_s: float
) -> str | None:
    """Why serving cannot spare a GPU for a move to another host. A freeze stops only loans."""
    sales = tuple(each for each in snapshot.pool.reservations if not each.is_freeze)
    pool = snapshot.pool._replace(reservations=sales)
    others = [gpu for gpu in pool.at("serving") if gpu.uuid != uuid]
    if len(others) == len(pool.at("serving")):
        return None
    if len(others) < policy.min_serving_gpus:
        return f"policy.min_serving_gpus is {policy.min_serving_gpus}"
    evidence = snapshot.evidence
    if now_s - evidence.observed_at_s > gate.STALE_AFTER_S or evidence.covered_s < RATE_WINDOW_S:
        return "the gateways' counts are stale, or have only just begun"
    demand = demand_to_keep(snapshot._replace(pool=pool), policy, now_s)
    holds = pool.capacity.holds_rps(sum(gpu.capacity_rps for gpu in others), slo)
    return f"{demand.reason}, and the others hold {holds:.1f}" if demand.rps > holds else None


def worth_a_restart_s(snapshot: Snapshot, held: int, more: int, policy: PolicySettings) -> float:
    """How long a loan must have run before a restart pays. It is assumed to run as long again."""
    return max(policy.calm_s, held * snapshot.past.restart_s / more)


def _left_rps(pool: PoolView, policy: PolicySettings) -> list[float]:
    """The fastest GPUs are taken to go first, so that the count holds whichever ones do."""
    working = [gpu.capacity_rps for gpu in pool.gpus if gpu.state != "quarantined"]
    may_be_away = [gpu for gpu in pool.gpus if gpu.lendable or (gpu.job and gpu.state in AWAY)]
    rates = sorted([gpu.capacity_rps for gpu in may_be_away], reverse=True)
    most, all_rps = pool.returnable, sum(working)
    if policy.min_serving_gpus:  # A ranker that takes no traffic is no floor.
        cut_off = sum(gpu.is_cut_off for gpu in may_be_away)
        above_floor = max(0, sum(rps > 0 for rps in working) - policy.min_serving_gpus)
        most = min(most, above_floor + cut_off)
    return [max(0.0, all_rps - rps) for rps in accumulate(rates[:most])]


def _why_so_few(pool: PoolView, policy: PolicySettings) -> str:
    unfit = Counter(
        gpu.kept or (gpu.silent_host and f"{gpu.silent_host} does not answer")
        for gpu in pool.gpus
        if not gpu.lendable
    )
    causes = [cause for cause in unfit if cause]
    if broken := unfit[""]:
        causes.append(f"{count(broken, 'GPU')} failed to move")
    if pool.returnable < len(pool.gpus):
        causes.append(deadline_limit(pool, policy))
    if policy.min_serving_gpus:
        causes.append(f"policy.min_serving_gpus is {policy.min_serving_gpus}")
    return "; ".join(causes) or "the site has no more"
