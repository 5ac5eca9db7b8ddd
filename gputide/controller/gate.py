"""The SLO checks: what must be shown before a lend, and what ends one."""

from collections.abc import Collection
from typing import NamedTuple

from gputide.controller.settings import PolicySettings
from gputide.controller.snapshot import Snapshot
from gputide.serving.settings import SloSettings

# Shares of the capacity that is left. The gap between them keeps a loan from flapping.
LEND_UNDER = 0.6
RECALL_OVER = 0.8
# Long enough to smooth out chance, short enough to see a rush.
RATE_WINDOW_S = 5.0
# Older counts block a lend at once, and end a loan after the grace period.
STALE_AFTER_S = 5.0
STALE_GRACE_S = 30.0
# The fewest answers that count as evidence, and how far back they may lie.
MIN_ANSWERS = 100
EVIDENCE_WINDOW_S = 120.0
# The rate of spending the error budget at which SRE practice pages, over a window fit for recalls.
BURN_RATE = 14.4
BURN_WINDOW_S = 15.0
BURN_MIN_MISSES = 5


class Objection(NamedTuple):
    code: str
    reason: str


def capacity_without(snapshot: Snapshot, gpus: Collection[str]) -> float:
    staying = (gpu for gpu in snapshot.gpus if not gpu.lent and gpu.uuid not in gpus)
    return snapshot.cpu_rps + sum(gpu.capacity_rps for gpu in staying)


def calm_peak_rps(snapshot: Snapshot, policy: PolicySettings) -> float:
    return snapshot.traffic.peak_rps(policy.calm_s, RATE_WINDOW_S)


def evidence_objection(
    snapshot: Snapshot, policy: PolicySettings, slo: SloSettings, now_s: float
) -> Objection | None:
    """Missing, stale, thin or bad evidence is a no."""
    if (age_s := now_s - snapshot.observed_at_s) > STALE_AFTER_S:
        return Objection(
            "stale", f"the gateways' counts are {age_s:.0f} s old; the limit is {STALE_AFTER_S:g} s"
        )
    needed_s = max(policy.calm_s, RATE_WINDOW_S)
    if (covered_s := snapshot.traffic.covered_s) < needed_s:
        return Objection(
            "thin", f"traffic has been watched for {covered_s:.0f} s of the {needed_s:g} s needed"
        )
    window = snapshot.traffic.last(needed_s, MIN_ANSWERS)
    if window.answered < MIN_ANSWERS:
        return Objection(
            "thin",
            f"only {window.answered} requests in the last {window.seconds:.0f} s; "
            f"{MIN_ANSWERS} are needed as evidence",
        )
    if window.good / window.answered < slo.target:
        return Objection(
            "slo",
            f"{window.missed} of the last {window.answered} requests missed "
            f"{slo.threshold_ms:g} ms, which is under the target of {slo.target:.2%}",
        )
    # A long calm window could hide a fire that has only just begun.
    return _burning(snapshot, slo)


def danger(snapshot: Snapshot, slo: SloSettings, now_s: float) -> Objection | None:
    """Why the GPUs that are lent must come home now."""
    if (age_s := now_s - snapshot.observed_at_s) > STALE_GRACE_S:
        return Objection("stale", f"the gateways have not reported for {age_s:.0f} s")
    recent = snapshot.traffic.last(RATE_WINDOW_S)
    rps = recent.arrivals / max(recent.seconds, RATE_WINDOW_S)
    capacity = capacity_without(snapshot, ())
    if rps > RECALL_OVER * capacity:
        return Objection(
            "load",
            f"load rose to {rps:.1f} req/s, over {RECALL_OVER:.0%} of the "
            f"{capacity:.0f} req/s that serving has left",
        )
    return _burning(snapshot, slo)


def _burning(snapshot: Snapshot, slo: SloSettings) -> Objection | None:
    window = snapshot.traffic.last(BURN_WINDOW_S)
    # With a loose target the burn rate cannot be reached, though everything is failing.
    burning_share = min(BURN_RATE * (1 - slo.target), (2 - slo.target) / 2)
    if window.missed < max(BURN_MIN_MISSES, burning_share * window.answered):
        return None
    return Objection(
        "slo",
        f"the SLO is burning: {window.missed} of {window.answered} requests in the last "
        f"{window.seconds:.0f} s missed {slo.threshold_ms:g} ms",
    )
