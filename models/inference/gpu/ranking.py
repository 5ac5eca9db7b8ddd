"""Filters and top-k on the device, in fixed shapes.

A score and its index make one 64-bit key, which sorts by score and then by lower index. So `topk`
meets no ties, and one tensor carries the whole answer.
"""

import math

import numpy as np
import torch
from torch import Tensor

from gputide.models.inference.gpu.buckets import BLOCK
from gputide.models.inference.lists import Ints, Ranking

_LOW_31 = 2**31 - 1


def best_keys(scores: Tensor, allowed: Tensor, k: int) -> Tensor:
    """Overwrites `scores`, which has whole blocks. The best k items are in the best k blocks."""
    bits = 1 << torch.arange(7, -1, -1, device=scores.device).to(torch.uint8)
    scores.nan_to_num_(nan=-math.inf, posinf=-math.inf, neginf=-math.inf)
    scores.masked_fill_((allowed[:, :, None] & bits).flatten(1) == 0, -math.inf)
    peaks = scores.view(len(scores), -1, BLOCK).amax(dim=2)
    numbers = torch.arange(peaks.shape[1], device=scores.device)
    blocks = _keys(peaks, numbers).topk(min(k, len(numbers)), sorted=False).indices
    items = (blocks[:, :, None] * BLOCK + torch.arange(BLOCK, device=scores.device)).flatten(1)
    return _keys(scores.gather(1, items), items).topk(k).values


def _keys(scores: Tensor, indices: Tensor) -> Tensor:
    # Adding zero turns -0.0 into 0.0. A negative float's bits then count the wrong way.
    bits = (scores + 0.0).view(torch.int32)
    rising = torch.where(bits < 0, bits ^ _LOW_31, bits)
    return rising.long() * 2**32 + (_LOW_31 - indices)


def lists_of(keys: Ints) -> list[Ranking]:
    rising, items = (keys >> 32).astype(np.int32), _LOW_31 - (keys & _LOW_31)
    scores = np.where(rising < 0, rising ^ _LOW_31, rising).view(np.float32)
    lengths = (scores > -math.inf).sum(axis=1).tolist()
    return [
        list(zip(items[row, :length].tolist(), scores[row, :length].tolist(), strict=True))
        for row, length in enumerate(lengths)
    ]
