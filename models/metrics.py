"""How good a list of ten is, given what the shopper went on to choose."""

import math
from collections.abc import Hashable, Sequence, Set
from dataclasses import dataclass
from statistics import fmean
from typing import Self

K = 10


@dataclass(frozen=True)
class Scores:
    hr: float
    ndcg: float

    @classmethod
    def mean_of(cls, ndcgs: Sequence[float]) -> Self:
        return cls(hr=fmean(ndcg > 0 for ndcg in ndcgs), ndcg=fmean(ndcgs))


def ndcg_at_k(ranked: Sequence[Hashable], truth: Set[Hashable]) -> float:
    """One when the list opens with as many of the true items as fit in it."""
    gain = sum(_discount(rank) for rank, item in enumerate(ranked[:K]) if item in truth)
    return gain / sum(map(_discount, range(min(K, len(truth)))))


def _discount(rank: int) -> float:
    return 1 / math.log2(rank + 2)
