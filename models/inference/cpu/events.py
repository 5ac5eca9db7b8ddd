"""A batch's events as arrays, and sums over groups of them."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from gputide.models.history import EVENT, History
from gputide.models.inference.lists import Floats, Ints


class Events:
    """Histories end to end, each newest first. `rows` and `orders` number through the batch."""

    def __init__(self, histories: Sequence[History]) -> None:
        events = np.frombuffer(b"".join([history.packed for history in histories]), EVENT)
        self.lengths = np.array([len(history.packed) // EVENT.itemsize for history in histories])
        ends = self.lengths.cumsum()
        self.starts = ends - self.lengths
        self.rows = np.arange(len(histories)).repeat(self.lengths)
        self.items = events["item"].astype(np.int64)
        self.kinds = events["kind"].astype(np.int64)
        self.orders_ago = events["orders_ago"].astype(np.int64)
        self.days_ago = events["days_ago"].copy()
        self.order_counts = self.orders_ago[ends - 1] + 1
        self.orders = (self.order_counts.cumsum() - self.order_counts)[self.rows] + self.orders_ago


def run_starts(values: Ints) -> Ints:
    """Where each run of equal values begins."""
    is_new = np.empty(len(values), np.bool_)
    is_new[0] = True
    np.not_equal(values[1:], values[:-1], out=is_new[1:])
    return is_new.nonzero()[0]


def sum_runs(table: Tensor, picks: Ints, starts: Ints, weights: Floats | None = None) -> Floats:
    """Picks rows of the table, and adds up each run of them, in one pass."""
    sums: Floats = torch.embedding_bag(
        table,
        torch.from_numpy(picks),
        torch.from_numpy(starts),
        per_sample_weights=None if weights is None else torch.from_numpy(weights),
    )[0].numpy()
    return sums
