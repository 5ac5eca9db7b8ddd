from datetime import UTC, datetime

import pytest

from gputide.models.model_info import HeldOutScores, ModelInfo
from gputide.models.training.promotion import decide_promotion
from tests.models.facts import model_facts


def model(version="v2", *, ndcg=0.3, shoppers=200, **changes):
    facts = model_facts(**{"held_out": HeldOutScores(shoppers, 0.8, ndcg, 0.5, 0.1), **changes})
    return ModelInfo(**vars(facts), version=version, created=datetime.now(UTC), checksums={})


OWN = model("v1")
SYNTHETIC = model("v1", synthetic=True)


@pytest.mark.parametrize(
    ("candidate", "live", "promoted", "reason"),
    [
        (model(finite=False), None, False, "not finite"),
        (model(ndcg=0.0), None, True, "needs no rival"),
        (model(ndcg=0.0), SYNTHETIC, True, "replaces the synthetic v1"),
        (model(synthetic=True), OWN, False, "never replaces"),
        (model(synthetic=True, held_out=None), OWN, False, "never replaces"),
        (model(synthetic=True, ndcg=0.0), SYNTHETIC, False, "does not beat"),
        (model(), OWN, True, "0.300 against the popular list's 0.100"),
        (model(ndcg=0.1), OWN, False, "does not beat"),
        (model(ndcg=0.0, shoppers=29), OWN, True, "too few"),
        (model(ndcg=0.0, shoppers=30), OWN, False, "does not beat"),
        (model(held_out=None), OWN, True, "too few"),
        (model("v1", ndcg=0.0), OWN, True, "already live"),
    ],
)
def test_promotion(candidate, live, promoted, reason):
    verdict = decide_promotion(candidate, live)
    assert verdict.promote is promoted
    assert reason in verdict.reason
