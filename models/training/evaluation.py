"""Scores what would be served, and the popular list beside it, on held-out orders."""

import math
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from gputide.models.history import History
from gputide.models.model_info import HeldOutScores
from gputide.models.recommender import Recommender
from gputide.models.training.holdout import HeldOutOrder

K = 10
_BATCH_SIZE = 128


def evaluate(recommender: Recommender, orders: Sequence[HeldOutOrder]) -> HeldOutScores:
    answers = []
    for start in range(0, len(orders), _BATCH_SIZE):
        histories = [_history(order) for order in orders[start : start + _BATCH_SIZE]]
        answers += recommender.top_k(histories, K, excluded=[()] * len(histories))
    hr, ndcg = _mean_scores(answers, orders)
    popular_hr, popular_ndcg = _mean_scores([recommender.popular[:K]] * len(orders), orders)
    return HeldOutScores(len(orders), hr, ndcg, popular_hr, popular_ndcg)


def ndcg_at_k(ranked: Sequence[int], truth: frozenset[int]) -> float:
    """One when the list opens with as many of the true items as fit in it."""
    gain = sum(_discount(rank) for rank, item in enumerate(ranked[:K]) if item in truth)
    return gain / sum(map(_discount, range(min(K, len(truth)))))


def _discount(rank: int) -> float:
    return 1 / math.log2(rank + 2)


def _mean_scores(
    answers: Sequence[Sequence[tuple[int, float]]], orders: Sequence[HeldOutOrder]
) -> tuple[float, float]:
    ndcgs = [
        ndcg_at_k([item for item, _ in answer], order.items)
        for answer, order in zip(answers, orders, strict=True)
    ]
    return fmean(ndcg > 0 for ndcg in ndcgs), fmean(ndcgs)


def _history(order: HeldOutOrder) -> History:
    items = np.array(order.history)
    zeros = np.zeros_like(items)
    return History.of(items, np.arange(len(items)), zeros, zeros)
