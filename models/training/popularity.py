"""How popular each item was, at the end of a log and at points along it."""

from itertools import pairwise

import numpy as np
import torch

from gputide.models.training.event_log import EventLog, Ints

HALF_LIFE_DAYS = 7
_DAY_US = 86_400 * 1_000_000
_PERIODS = 128


class Popularity:
    """Event counts that fade with each day that has events; the clock plays no part."""

    def __init__(self, log: EventLog) -> None:
        by_time = np.argsort(log.times_us)
        times_us, items = log.times_us[by_time], log.items[by_time]
        _, days = np.unique(times_us // _DAY_US, return_inverse=True)
        self._period_starts_us = np.unique(times_us[np.arange(_PERIODS) * len(log) // _PERIODS])
        bounds = [*np.searchsorted(times_us, self._period_starts_us), len(log)]

        # Row p counts the events before period p, and the last row counts them all.
        counts = np.zeros((len(bounds), len(log.item_ids)), dtype=np.float32)
        counted_to = 0
        for period, (start, end) in enumerate(pairwise(bounds)):
            today = days[end - 1]
            weights = 0.5 ** ((today - days[start:end]) / HALF_LIFE_DAYS)
            faded = counts[period] * 0.5 ** ((today - counted_to) / HALF_LIFE_DAYS)
            counts[period + 1] = faded + np.bincount(items[start:end], weights, len(faded))
            counted_to = today
        self._counts = torch.from_numpy(counts)

    def latest(self) -> torch.Tensor:
        return self._counts[-1].clone()

    def before(self, times_us: Ints) -> torch.Tensor:
        """A row of counts for each time, from strictly earlier events: no order sees itself."""
        periods = np.searchsorted(self._period_starts_us, times_us, side="right") - 1
        return self._counts.index_select(0, torch.from_numpy(periods))
