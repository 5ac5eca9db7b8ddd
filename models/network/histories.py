"""The network's input: a row of item indices per shopper, newest first, so a column is an age."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

PADDING = -1


def pack_histories(
    histories: Sequence[Sequence[int] | NDArray[np.int64]], max_length: int
) -> torch.Tensor:
    """Takes histories oldest first, and keeps the newest `max_length` events of each."""
    width = min(max_length, max(map(len, histories)))
    rows = np.full((len(histories), width), PADDING, dtype=np.int64)
    for row, history in zip(rows, histories, strict=True):
        newest_first = history[-width:][::-1]
        row[: len(newest_first)] = newest_first
    return torch.from_numpy(rows)
