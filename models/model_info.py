"""What is known about a model without loading it."""

from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True)
class HeldOutScores:
    """Hit rate and NDCG at 10 on held-out orders, for the model and for the popular list.

    There is one order for each of the `shoppers`.
    """

    shoppers: int
    hr: float
    ndcg: float
    popular_hr: float
    popular_ndcg: float


@dataclass(frozen=True)
class ModelFacts:
    """What a training run knows about its model."""

    run_id: str
    synthetic: bool
    events: int
    items: int
    finite: bool
    held_out: HeldOutScores | None


@dataclass(frozen=True)
class ModelInfo(ModelFacts):
    """A registered model; `checksums` holds the SHA-256 of each of its files."""

    version: str
    created: datetime
    checksums: dict[str, str]
    # None for the built-in network.
    model_class: str | None = None
