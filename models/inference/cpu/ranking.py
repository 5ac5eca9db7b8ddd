"""From a score for every item to the best few that pass a request's filters."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from gputide.models.inference.lists import Ask, Floats, Ranking

_LEAST_GROUPS = 512
_LOWEST = np.finfo(np.float32).min
# By whether an item is allowed.
_PENALTIES = np.array([-math.inf, 0], np.float32)


def strike_out(scores: Floats, asks: Sequence[Ask]) -> None:
    """Rows often share a mask, which is then converted once."""
    penalties: dict[int, Floats] = {}
    for row, (_, excluded, allowed) in enumerate(asks):
        if allowed is not None:
            if id(allowed) not in penalties:
                penalties[id(allowed)] = _PENALTIES.take(allowed.view(np.uint8))
            scores[row] += penalties[id(allowed)]
        if len(excluded):
            scores[row, excluded] = -math.inf


def best_items(scores: Floats, k: int) -> list[Ranking]:
    """Each row's best finite scores. Ties go to the lower index."""
    rows, items = scores.shape
    cells = (scores >= _floors(scores, k)).ravel().nonzero()[0]
    values = scores.take(cells)
    if not (finite := values < math.inf).all():
        cells, values = cells[finite], values[finite]
    row_of, item_of = np.divmod(cells, items)
    ranked = np.lexsort((-values, row_of))
    item_of, values = item_of[ranked], values[ranked]
    bounds = row_of.searchsorted(np.arange(rows + 1)).tolist()
    lists = (slice(start, min(end, start + k)) for start, end in pairwise(bounds))
    return [list(zip(item_of[at].tolist(), values[at].tolist(), strict=True)) for at in lists]


def _floors(scores: Floats, k: int) -> Floats:
    """For each row, a score that k items reach, and few more.

    It is the k-th highest among the best of many groups, which one fast pass finds.
    """
    rows, items = scores.shape
    groups = min(items, max(_LEAST_GROUPS, 4 * k))
    best = scores[:, : items - items % groups].reshape(rows, -1, groups).max(axis=1)
    best = np.where(best < math.inf, best, _LOWEST)  # A NaN or an infinity is never listed.
    place = groups - min(max(k, 1), groups)
    best.partition(place, axis=1)
    return np.maximum(best[:, place, None], _LOWEST)
