"""Whether a newly trained model goes live, and why."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import NamedTuple

from gputide.models.model_info import HeldOutScores, ModelInfo

MIN_SHOPPERS = 30
# One-sided at 95%: a model that is as good as the live one is turned away one time in twenty.
_STANDARD_ERRORS = 1.645


class Verdict(NamedTuple):
    promote: bool
    reason: str


class Comparison(NamedTuple):
    """NDCG@10 on each order that neither model trained on: one order for each shopper."""

    candidate: Sequence[float] = ()
    rival: Sequence[float] = ()
    popular: Sequence[float] = ()


def decide_promotion(
    candidate: ModelInfo, rival: ModelInfo | None, comparison: Comparison
) -> Verdict:
    if not candidate.finite:
        return Verdict(False, "its weights are not finite; lower training.learning_rate")
    figures = _describe(candidate.held_out)
    if rival is None:
        return Verdict(True, f"the first model needs no rival ({figures})")
    if rival.synthetic and not candidate.synthetic:
        return Verdict(
            True, f"the shop's first model replaces the synthetic {rival.version} ({figures})"
        )
    if candidate.synthetic and not rival.synthetic:
        return Verdict(False, f"a synthetic model never replaces the shop's own {rival.version}")
    if (shoppers := len(comparison.candidate)) < MIN_SHOPPERS:
        return Verdict(
            False,
            f"too few new orders to compare it with {rival.version}: {shoppers}, where it takes "
            f"{MIN_SHOPPERS}; train again when more shoppers have come back, "
            f"or run `gputide models promote {candidate.version}`",
        )
    return _weigh(comparison, rival.version)


def _weigh(comparison: Comparison, rival: str) -> Verdict:
    ndcg, rival_ndcg, popular_ndcg = map(fmean, comparison)
    gains = [new - old for new, old in zip(comparison.candidate, comparison.rival, strict=True)]
    noise = _STANDARD_ERRORS * stdev(gains) / math.sqrt(len(gains))
    figures = (
        f"NDCG@10 {ndcg:.3f} against {rival}'s {rival_ndcg:.3f} ± {noise:.3f} and the popular "
        f"list's {popular_ndcg:.3f}, on {len(gains)} shoppers' orders that neither trained on"
    )
    if ndcg < rival_ndcg - noise:
        return Verdict(False, f"it is worse than {rival} ({figures})")
    if ndcg <= popular_ndcg:
        return Verdict(False, f"it does not beat the popular list ({figures})")
    return Verdict(True, f"it beats the popular list and is no worse than {rival} ({figures})")


def _describe(scores: HeldOutScores | None) -> str:
    if scores is None:
        return "0 held-out shoppers"
    return (
        f"NDCG@10 {scores.ndcg:.3f} against the popular list's {scores.popular_ndcg:.3f}, "
        f"on {scores.shoppers} held-out shoppers"
    )
