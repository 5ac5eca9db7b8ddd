"""For each item, the items that the same shoppers chose after, before or together with it."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gputide.models.network.counts import RELATIONS
from gputide.models.training.event_log import EventLog, Ints

_NEIGHBOURS = 64
# Events are paired with this many that follow them, or fewer if the log is long.
_MAX_REACH = 32
_MAX_PAIRS = 6_000_000
_MAX_EVENTS = 2_000_000
_SHRINKAGE = 5

Floats = NDArray[np.float32]


def count_neighbours(log: EventLog, seed: int) -> tuple[Tensor, Tensor]:
    """The `neighbours` and `ties` of `ShopCounts`. Its cost is bounded, however long the log."""
    log, size = _newest_shuffled(log, seed), len(log.item_ids)
    pairs, (after, together, shared) = _count_pairs(log)
    first, second = np.divmod(pairs, size)
    nothing = np.zeros_like(after)
    pairs, ties = _sum_by(
        np.concatenate([pairs, second * size + first]),
        [
            np.concatenate(both_ways)
            for both_ways in ((after, nothing), (nothing, after), [together] * 2, [shared] * 2)
        ],
    )
    first, second = np.divmod(pairs, size)
    # As in a cosine, so that best sellers are not every item's neighbours.
    scales = (np.bincount(log.items, minlength=size) + _SHRINKAGE).astype(np.float32) ** -0.5
    return _strongest(first, second, np.stack(ties) * scales[first] * scales[second], size)


def _newest_shuffled(log: EventLog, seed: int) -> EventLog:
    """Shuffles each order's lines, so that those within reach of each other are a fair sample."""
    rows = np.flatnonzero(log.times_us >= np.sort(log.times_us)[-_MAX_EVENTS:][0])
    jitter = np.random.default_rng(seed).random(len(rows)) / 2
    return log.take(rows[np.argsort(log.orders[rows] + jitter)])


def _count_pairs(log: EventLog) -> tuple[Ints, list[Floats]]:
    """Pairs of an earlier and a later event's item, and their weights in three relations."""
    pairs, gaps, lengths = [], [], []
    history_lengths = np.bincount(log.shoppers).astype(np.float32)[log.shoppers]
    for offset in range(1, int(np.clip(_MAX_PAIRS // len(log), 1, _MAX_REACH)) + 1):
        rows = np.flatnonzero(
            (log.shoppers[:-offset] == log.shoppers[offset:])
            & (log.items[:-offset] != log.items[offset:])
        )
        pairs.append(log.items[rows] * len(log.item_ids) + log.items[rows + offset])
        gaps.append((log.orders[rows + offset] - log.orders[rows]).astype(np.float32))
        lengths.append(history_lengths[rows])
    gap, length = np.concatenate(gaps), np.concatenate(lengths)
    after, together = (gap > 0) / gap.clip(min=1), (gap == 0).astype(np.float32)
    return _sum_by(np.concatenate(pairs), [after, together, length.clip(max=_MAX_REACH) ** -0.5])


def _sum_by(keys: Ints, columns: list[Floats]) -> tuple[Ints, list[Floats]]:
    distinct, groups = np.unique(keys, return_inverse=True)
    return distinct, [np.bincount(groups, column).astype(np.float32) for column in columns]


def _strongest(first: Ints, second: Ints, ties: Floats, size: int) -> tuple[Tensor, Tensor]:
    """`first` is sorted, and `ties` is (relations, pairs)."""
    ranked = np.argsort(first + 1 / (1.0 + ties.sum(axis=0, dtype=np.float64)), kind="stable")
    ranks = np.arange(len(first)) - first.searchsorted(np.arange(size))[first]
    kept = ranks < _NEIGHBOURS
    cells, chosen = (first[kept], ranks[kept]), ranked[kept]
    neighbours = np.zeros((size, _NEIGHBOURS), np.int32)
    strengths = np.zeros((size, _NEIGHBOURS, len(RELATIONS)), np.float32)
    neighbours[cells], strengths[cells] = second[chosen], ties[:, chosen].T
    return torch.from_numpy(neighbours), torch.from_numpy(strengths)
