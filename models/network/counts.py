"""What is counted from all shoppers' events, rather than learnt."""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor

POPULAR_HALF_LIFE_DAYS = 7
HALF_LIVES_DAYS = (POPULAR_HALF_LIFE_DAYS, 30, math.inf)
# Beside those: a count that fades by later events rather than days, and a count of repeats.
ITEM_COUNTS = len(HALF_LIVES_DAYS) + 2
RELATIONS = ("after", "before", "together", "same shopper")


class ShopCounts(NamedTuple):
    """`items` is (items, ITEM_COUNTS), and `neighbours` is (items, neighbours).

    `ties` has the strength of each of the `RELATIONS` for each neighbour: all zero for padding.
    """

    items: Tensor
    neighbours: Tensor
    ties: Tensor

    @property
    def recent(self) -> Tensor:
        return self.items[:, HALF_LIVES_DAYS.index(POPULAR_HALF_LIFE_DAYS)]

    def to(self, device: torch.device) -> Self:
        return type(self)(*(tensor.to(device) for tensor in self))
