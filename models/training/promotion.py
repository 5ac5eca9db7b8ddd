"""Whether a newly trained model goes live, and why."""

from typing import NamedTuple

from gputide.models.model_info import HeldOutScores, ModelInfo

MIN_SHOPPERS = 30


class Verdict(NamedTuple):
    promote: bool
    reason: str


def decide_promotion(candidate: ModelInfo, live: ModelInfo | None) -> Verdict:
    scores = candidate.held_out
    figures = _describe(scores)
    if not candidate.finite:
        return Verdict(False, "its weights are not finite; lower training.learning_rate")
    if live is None:
        return Verdict(True, f"the first model needs no rival ({figures})")
    if live.version == candidate.version:
        return Verdict(True, f"it is already live ({figures})")
    if live.synthetic and not candidate.synthetic:
        return Verdict(
            True, f"the shop's first model replaces the synthetic {live.version} ({figures})"
        )
    if candidate.synthetic and not live.synthetic:
        return Verdict(False, f"a synthetic model never replaces the shop's own {live.version}")
    if scores is None or scores.shoppers < MIN_SHOPPERS:
        return Verdict(
            True, f"too few held-out shoppers to judge, which takes {MIN_SHOPPERS} ({figures})"
        )
    if scores.ndcg > scores.popular_ndcg:
        return Verdict(True, f"it beats the popular list ({figures})")
    return Verdict(False, f"it does not beat the popular list ({figures})")


def _describe(scores: HeldOutScores | None) -> str:
    if scores is None:
        return "0 held-out shoppers"
    return (
        f"NDCG@10 {scores.ndcg:.3f} against the popular list's {scores.popular_ndcg:.3f}, "
        f"on {scores.shoppers} held-out shoppers"
    )
