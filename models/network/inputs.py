"""Histories as tensors."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from gputide.models.history import EVENT, History

NOBODY = -1


class OrderGrid(NamedTuple):
    """Rows of orders, oldest first. `cells` says where each line's order is, row by row.

    `owners` is (rows, length): one number for all of a shopper's orders, or `NOBODY`.
    """

    items: Tensor
    kinds: Tensor
    cells: Tensor
    owners: Tensor


class Histories(NamedTuple):
    """The events of several histories, end to end. `rows` says whose each is."""

    size: int
    rows: Tensor
    items: Tensor
    kinds: Tensor
    orders_ago: Tensor
    days_ago: Tensor
    events_ago: Tensor

    @classmethod
    def of(cls, histories: Sequence[History], device: torch.device) -> Self:
        events = np.frombuffer(b"".join(history.packed for history in histories), EVENT)
        lengths = np.array([len(history.packed) // EVENT.itemsize for history in histories])
        rows = np.repeat(np.arange(len(histories)), lengths)
        columns = [
            rows,
            *(events[name].astype(np.int64) for name in ("item", "kind", "orders_ago")),
            events["days_ago"].astype(np.float32),
            np.arange(len(events)) - (lengths.cumsum() - lengths)[rows],
        ]
        return cls(len(histories), *(torch.from_numpy(column).to(device) for column in columns))

    def grid(self, context: int) -> OrderGrid:
        """A row for each history, which ends with its newest order."""
        length = min(context, int(self.orders_ago.max()) + 1)
        recent = self.orders_ago < length
        cells = (self.rows * length + length - 1 - self.orders_ago)[recent]
        owners = cells.new_full((self.size * length,), NOBODY).index_fill_(0, cells, 0)
        return OrderGrid(self.items[recent], self.kinds[recent], cells, owners.view(-1, length))
