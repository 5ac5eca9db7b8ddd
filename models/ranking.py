"""From a score for every item to the best few that pass a request's filters."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def best_items(
    scores: Tensor,
    k: int,
    excluded: Sequence[Sequence[int]],
    allowed: Sequence[NDArray[np.bool_] | None] | None,
) -> list[list[tuple[int, float]]]:
    """Overwrites `scores`. Ties go to the lower index, so a longer list extends a shorter one."""
    scores.nan_to_num_(nan=-math.inf, posinf=-math.inf, neginf=-math.inf)
    _strike_excluded(scores, excluded)
    _strike_disallowed(scores, allowed or ())

    # One more than was asked for shows whether a tie crosses the end of the list.
    best = scores.topk(min(k + 1, scores.shape[1]))
    values, items = best.values.cpu().numpy(), best.indices.cpu().numpy()
    tied = (values[:, 1:] == values[:, :-1]) & (values[:, 1:] > -math.inf)
    for row in np.flatnonzero(tied.any(axis=1)).tolist():
        contenders = (scores[row] >= best.values[row, -1]).nonzero()[:, 0]
        by_score = scores[row, contenders].argsort(descending=True, stable=True)
        items[row] = contenders[by_score[: items.shape[1]]].cpu().numpy()
    lengths = (values[:, :k] > -math.inf).sum(axis=1)
    return [
        list(zip(row_items[:length].tolist(), row_values[:length].tolist(), strict=True))
        for row_items, row_values, length in zip(items, values, lengths, strict=True)
    ]


def _strike_excluded(scores: Tensor, excluded: Sequence[Sequence[int]]) -> None:
    items = np.fromiter(chain.from_iterable(excluded), np.int64)
    if len(items):
        rows = np.repeat(np.arange(len(excluded)), [len(row) for row in excluded])
        scores[torch.from_numpy(rows), torch.from_numpy(items)] = -math.inf


def _strike_disallowed(scores: Tensor, allowed: Sequence[NDArray[np.bool_] | None]) -> None:
    """Rows often share a mask, which then goes to the device once."""
    rows_by_mask = defaultdict(list)
    for row, mask in enumerate(allowed):
        if mask is not None:
            rows_by_mask[id(mask)].append(row)
    for rows in rows_by_mask.values():
        penalty = torch.where(torch.tensor(allowed[rows[0]], device=scores.device), 0.0, -math.inf)
        scores.index_add_(
            0, torch.tensor(rows, device=scores.device), penalty.expand(len(rows), -1)
        )
