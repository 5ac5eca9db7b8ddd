"""Training batches: rows of orders, each of which is to predict its shopper's next one."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gputide.models.network.inputs import NOBODY, OrderGrid
from gputide.models.training.event_log import EventLog, Ints

_NO_ORDER = -1
# A small shop's epoch is still cut into this many steps, as a few large ones teach little.
_MIN_BATCHES = 6
# The softmax runs over a batch's true items and this many others.
_DRAWN_ITEMS = 512


class Batch(NamedTuple):
    """`targets` places each true item in the flattened (cells, candidates) logits.

    An order's true items share a weight of one. A drawn candidate stands for several items:
    `corrections` holds the log of how many.
    """

    grid: OrderGrid
    candidates: Tensor
    corrections: Tensor
    targets: Tensor
    weights: Tensor


class Samples:
    """Lays shoppers' orders end to end and cuts them into rows, so that no work goes on padding."""

    def __init__(self, log: EventLog, context: int, batch_size: int) -> None:
        self._log = log
        self._orders = log.return_orders - 1
        self._length = min(context, batch_size)
        self._rows = math.ceil(len(self._orders) / self._length)
        full_batches = math.ceil(self._rows / (batch_size // self._length))
        self.batches = max(full_batches, min(self._rows, _MIN_BATCHES))
        self._epoch: tuple[tuple[int, int], Ints] | None = None

    def rows_at(self, step: int, seed: int) -> Ints:
        """The orders of a step's batch, for all ranks together."""
        epoch, position = divmod(step, self.batches)
        if self._epoch is None or self._epoch[0] != (seed, epoch):
            self._epoch = (seed, epoch), self._shuffled(np.random.default_rng([seed, epoch]))
        return self._epoch[1][position :: self.batches]

    def batch(
        self, rows: Ints, share: slice, rng: np.random.Generator, device: torch.device
    ) -> Batch:
        """One rank's `share` of the rows. Weights add up to one over all ranks."""
        log = self._log
        candidates, corrections = self._candidates(rows, rng)
        own = rows[share]
        lines, cells = self._lines(own)
        true_lines, true_cells = self._lines(_following(own))
        owners = np.where(own == _NO_ORDER, NOBODY, log.order_shoppers[own])
        targets = true_cells * len(candidates) + candidates.searchsorted(log.items[true_lines])
        weights = 1 / np.bincount(true_cells)[true_cells] / (rows != _NO_ORDER).sum()

        def send(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array).to(device)

        grid = OrderGrid(*map(send, (log.items[lines], log.kinds[lines], cells, owners)))
        return Batch(
            grid, *map(send, (candidates, corrections, targets, weights.astype(np.float32)))
        )

    def _shuffled(self, rng: np.random.Generator) -> Ints:
        places = rng.permutation(len(self._log.shopper_ids))[self._log.order_shoppers[self._orders]]
        cells = np.full(self._rows * self._length, _NO_ORDER)
        cells[: len(self._orders)] = self._orders[np.argsort(places, kind="stable")]
        return rng.permutation(cells.reshape(-1, self._length))

    def _candidates(self, rows: Ints, rng: np.random.Generator) -> tuple[Ints, np.ndarray]:
        stands_for = np.zeros(len(self._log.item_ids), np.float32)
        stands_for[self._log.items[self._lines(_following(rows))[0]]] = 1
        others = np.flatnonzero(stands_for == 0)
        drawn = rng.choice(others, min(len(others), _DRAWN_ITEMS), replace=False)
        stands_for[drawn] = len(others) / max(len(drawn), 1)
        candidates = np.flatnonzero(stands_for)
        return candidates, np.log(stands_for[candidates])

    def _lines(self, rows: Ints) -> tuple[Ints, Ints]:
        """The events of these orders, and the cell of each."""
        cells = np.flatnonzero(rows != _NO_ORDER)
        orders, bounds = rows.flatten()[cells], self._log.order_bounds
        sizes = bounds[orders + 1] - bounds[orders]
        lines = np.repeat(bounds[orders + 1] - sizes.cumsum(), sizes) + np.arange(sizes.sum())
        return lines, np.repeat(cells, sizes)


def _following(rows: Ints) -> Ints:
    return np.where(rows == _NO_ORDER, _NO_ORDER, rows + 1)
