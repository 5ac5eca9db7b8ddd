"""Training samples: each order, to be predicted from all that its shopper did before it."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gputide.models.network.histories import pack_histories
from gputide.models.training.event_log import EventLog, Ints
from gputide.models.training.popularity import Popularity


class Batch(NamedTuple):
    """`targets` is (orders, items): each row shares a weight of one among the order's items."""

    histories: Tensor
    popularity: Tensor
    targets: Tensor


class Samples:
    def __init__(self, log: EventLog, popularity: Popularity, history_length: int) -> None:
        self._log = log
        self._popularity = popularity
        self._history_length = history_length
        new_shopper = np.diff(log.shoppers, prepend=-1) != 0
        new_time = np.diff(log.times_us, prepend=log.times_us[0]) != 0
        starts = np.flatnonzero(new_shopper | new_time)
        has_history = ~new_shopper[starts]
        self._starts = starts[has_history]
        self._ends = np.append(starts[1:], len(log))[has_history]
        self._history_starts = np.searchsorted(log.shoppers, log.shoppers[self._starts])

    def __len__(self) -> int:
        return len(self._starts)

    def batch(self, indices: Ints, device: torch.device) -> Batch:
        items = self._log.items
        histories = [items[self._history_starts[i] : self._starts[i]] for i in indices]
        targets = np.zeros((len(indices), len(self._log.item_ids)), dtype=np.float32)
        for row, i in zip(targets, indices, strict=True):
            ordered = np.unique(items[self._starts[i] : self._ends[i]])
            row[ordered] = 1 / len(ordered)
        return Batch(
            pack_histories(histories, self._history_length).to(device),
            self._popularity.before(self._log.times_us[self._starts[indices]]).to(device),
            torch.from_numpy(targets).to(device),
        )
