"""What is counted from all shoppers' events, rather than learnt."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from gputide.models.network.half_lives import HALF_LIVES_DAYS, POPULAR_HALF_LIFE_DAYS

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
        return recent_counts(self.items)

    def to(self, device: torch.device) -> Self:
        return type(self)(*(tensor.to(device) for tensor in self))


def recent_counts(item_counts: Tensor) -> Tensor:
    """Those that order the popular list."""
    return item_counts[:, HALF_LIVES_DAYS.index(POPULAR_HALF_LIFE_DAYS)]
