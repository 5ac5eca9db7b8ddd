"""Says what would change a decision, by solving the policy's rules for where they flip.

It is asked on demand, so `decide` pays nothing for it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from gputide.base.wording import count
from gputide.config.policy import PolicySettings
from gputide.lending import gate
from gputide.lending.allocation import allocate
from gputide.lending.demand import lead_s, rps_to_fit
from gputide.lending.forecast import chance_rps
from gputide.lending.offers import Offer, worth_a_restart_s
from gputide.lending.policy import why_it_waits
from gputide.lending.snapshot import HOMEWARD, Decision, JobView, Reservation, Snapshot
from gputide.lending.traffic import Window
from gputide.serving.settings import SloSettings

# What lifts a refusal for which there is no figure to work out.
_FRESH = f"within the last {gate.STALE_AFTER_S:g} s"
_PLAIN = {
    "stale": f"at least half of the gateways have reported their counts {_FRESH}",
    "frozen": f"at least half of the gateways have answered a request {_FRESH}",
    "outage": "Ray's head is up and the journal can be written",
    "shadow": "shadow mode is turned off",
    "data": "the job's data is staged where it is to run",
    "taken": "other jobs have ended, or have given way",
}
_SECONDS_UP_TO = 300

_BISECTIONS = 30


@dataclass(frozen=True)
class TurningPoints:
    """Explains one decision. Its snapshot may be a moment newer than that decision."""

    snapshot: Snapshot
    policy: PolicySettings
    slo: SloSettings
    now_s: float
    # The forecast's margin over a given rate.
    margin: Callable[[float], float]
    # The cool-down that follows the recall under way.
    cool_down_s: float = 0

    @cached_property
    def _offer(self) -> Offer:
        return Offer(self.snapshot, self.policy, self.slo, self.now_s)

    def would_change(self, decision: Decision) -> str:
        """A refusal names the first check that failed, and this names what passes that check."""
        job, code = self.snapshot.pool.job(decision.job_id), decision.code
        if code == "starting":
            return "This changes when the controller has made its first decision."
        if decision.action == "recall":
            cools = self.cool_down_s and self.policy.gate
            wait = f", and {_spell(self.cool_down_s)} have passed since" if cools else ""
            return f"Nothing undoes a recall: no more is lent until these GPUs are home{wait}."
        if not self.snapshot.pool.gpus:
            return "Nothing changes this, as the site has no GPU to lend."
        if job is None or code == "idle":
            return f"A job being submitted would change this{self._spare()}."
        if code == "stopping":
            limit = f"{self.policy.job_stop_s:g} s"
            return f"This changes when {job.id} has stopped; it gets at most {limit} to do so."
        if code in ("trial", "on_trial"):
            return self._trial(decision)
        if decision.action == "lend" or code == "on_loan":
            return f"GPUs are recalled {self._recall(decision, job)}{self._growth(decision, job)}."
        return f"This changes once {self._lifted(code, job)}."

    def _spare(self) -> str:
        if self.now_s - self.snapshot.evidence.observed_at_s > gate.STALE_AFTER_S:
            return ""
        return f"; serving can now spare {count(self._offer.spare, 'GPU')}"

    def _trial(self, decision: Decision) -> str:
        trial = self.snapshot.evidence.trial
        seconds = max(0.0, self.policy.trial_s - trial.seconds)
        answers = max(0, gate.MIN_TRIAL_ANSWERS - trial.answered)
        left = [f"{_spell(seconds)} more"] if seconds or not answers else []
        left += [count(answers, "more answer")] if answers else []
        misses = math.floor(gate.trial_misses_allowed(trial, self.slo)) + 1 - trial.missed
        return (
            f"The trial passes after {' and '.join(left)}; it ends if the next "
            f"{count(max(1, misses), 'request')} should miss, or {self._overload(decision)}."
        )

    def _holds_rps(self, decision: Decision) -> float:
        pool = self.snapshot.pool
        staying = (gpu for gpu in pool.at("serving", *HOMEWARD) if gpu.uuid not in decision.gpus)
        return pool.capacity.holds_rps(sum(gpu.capacity_rps for gpu in staying), self.slo)

    def _overload(self, decision: Decision) -> str:
        load, soon = self.snapshot.evidence.rps, self.snapshot.outlook.soon_rps
        return (
            f"if load (now {load:.1f}) or its forecast with the margin (now {soon:.1f}) passes "
            f"{self._holds_rps(decision):.1f} req/s"
        )

    def _recall(self, decision: Decision, job: JobView) -> str:
        causes = [self._overload(decision), "if the SLO burns"] if self.policy.gate else []
        if due := _next_recall(self.snapshot, self._holds_rps(decision), self.policy):
            causes.append(f"in {_spell(due[0] - self.now_s)} for {due[1].label}")
        which = "a job" if len(self.snapshot.pool.borrowers) > 1 else job.id
        last = f"when {which} ends and no other job waits"
        return f"{', '.join(causes or ['by an override'])}, or {last}"

    def _growth(self, decision: Decision, job: JobView) -> str:
        pool = self.snapshot.pool
        if decision.code != "on_loan" or len(pool.away_by_job()[job.id]) >= job.max_gpus:
            return ""
        code = why_it_waits(self._offer, job, allocate(pool, self._offer.spare)).code
        if code in ("next", "too_few"):
            return ""
        return f"; the loan cannot grow until {self._lifted(code, job)}"

    def _lifted(self, code: str, job: JobView) -> str:
        snapshot, pool, offer = self.snapshot, self.snapshot.pool, self._offer
        least = offer.least_away(job)
        if code in _PLAIN:
            return _PLAIN[code]
        if code in ("thin", "slo", "burn"):
            return self._evidence(code)
        if code == "freeze":
            return self._unreserved("the freeze", math.inf)
        if code == "moving":
            return f"no GPU is on its way (now {len(pool.at(*HOMEWARD))})"
        if code == "cooling":
            return f"the cool-down ends, in {_spell(snapshot.past.no_lend_before_s - self.now_s)}"
        if code == "restart_cost" and job.loan:
            held = len(pool.away_by_job()[job.id])
            more = max(1, min(job.max_gpus - held, offer.spare - least + 1))
            worth_s = job.loan.began_s + worth_a_restart_s(snapshot, held, more, self.policy)
            return f"a restart is worth its cost, in {_spell(worth_s - self.now_s)}"
        if code == "too_few" or offer.lendable < least:
            now = f" (now {offer.lendable})" if offer.lendable < least else " on one host"
            return f"{count(least, 'GPU')} can be lent{now}, or a smaller job is next"
        if code == "sale":
            return self._unreserved("the sale", offer.holds_without(least))
        rps = math.floor(10 * _steady_rps_to_lend(offer.holds_without(least), self.margin)) / 10
        if not rps:
            return f"serving can hold any load without {count(least, 'GPU')}; now it cannot"
        return (
            f"load and its forecast have stayed under {rps:.1f} req/s for "
            f"{_spell(gate.calm_window_s(self.policy))}, which frees {count(least, 'GPU')}"
        )

    def _unreserved(self, what: str, holds_rps: float) -> str:
        until_s = _reserved_until_s(self.snapshot, holds_rps, self.policy, self.now_s)
        ends = f" or ends, in {_spell(until_s - self.now_s)}" if until_s < math.inf else ""
        return f"{what} is lifted{ends}"

    def _evidence(self, code: str) -> str:
        evidence, slo, record = self.snapshot.evidence, self.slo, self.snapshot.evidence.record
        if code == "thin":
            if (left_s := gate.calm_window_s(self.policy) - evidence.covered_s) > 0:
                return f"traffic has been watched for {_spell(left_s)} more"
            return (
                f"{gate.MIN_ANSWERS} requests have been answered within "
                f"{gate.EVIDENCE_WINDOW_S:g} s (now {record.answered})"
            )
        if code == "burn" and (burn := gate.budget_burn(evidence, slo)):
            return (
                f"under {gate.burning_share(burn.limit, slo):.1%} of the requests of the last "
                f"{_spell(burn.short.seconds)} miss (now {burn.short.missed:,} of "
                f"{burn.short.answered:,})"
            )
        if (needed := _good_answers_needed(record, slo)) > 0:
            return (
                f"the misses are over {_spell(record.seconds)} old, or outweighed by "
                f"{count(needed, 'more good answer')}"
            )
        return (
            f"fewer than {gate.BURN_MIN_MISSES}, or under "
            f"{gate.burning_share(gate.BURN_RATE, slo):.1%}, of the requests of the last "
            f"{gate.BURN_WINDOW_S:g} s miss (now {evidence.recent.missed:,})"
        )


def _spell(seconds: float) -> str:
    """A time in words, rounded up so that what is promised has happened by then."""
    seconds = max(0, math.ceil(round(seconds, 3)))
    if seconds < _SECONDS_UP_TO:
        return f"{seconds} s"
    hours, minutes = divmod(math.ceil(seconds / 60), 60)
    if hours >= 72:
        return f"{math.ceil(seconds / 86_400):,} days"
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"


def _steady_rps_to_lend(holds_rps: float, margin: Callable[[float], float]) -> float:
    """The highest steady load at which a lend that leaves `holds_rps` passes."""
    low, high = 0.0, holds_rps
    for _ in range(_BISECTIONS):
        rps = (low + high) / 2
        fits = rps_to_fit(rps + margin(rps), chance_rps(rps)) < holds_rps
        low, high = (rps, high) if fits else (low, rps)
    return low


def _reserved_until_s(
    snapshot: Snapshot, holds_rps: float, policy: PolicySettings, now_s: float
) -> float:
    """When freezes and sales stop blocking that lend. One that follows closely counts too."""
    until_s, ahead_s = now_s, lead_s(snapshot, policy) + policy.calm_s
    for each in sorted(snapshot.pool.reservations, key=lambda each: each.starts_s):
        if each.rps >= holds_rps and each.starts_s <= until_s + ahead_s:
            until_s = max(until_s, each.ends_s)
    return until_s


def _next_recall(
    snapshot: Snapshot, holds_rps: float, policy: PolicySettings
) -> tuple[float, Reservation] | None:
    """When the first freeze or sale that does not fit takes GPUs back, and which it is."""
    reserved = snapshot.pool.reservations
    unfit = [each for each in reserved if each.is_freeze or (policy.gate and each.rps > holds_rps)]
    first = min(unfit, key=lambda each: each.starts_s, default=None)
    return (first.starts_s - lead_s(snapshot, policy), first) if first else None


def _good_answers_needed(window: Window, slo: SloSettings) -> int:
    return math.ceil(round(window.missed / (1 - slo.target), 6)) - window.answered
