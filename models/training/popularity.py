"""How popular each item was, at the end of a log and at points along it."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from gputide.models.network.counts import HALF_LIVES_DAYS, ITEM_COUNTS
from gputide.models.shop_days import ShopDays
from gputide.models.training.event_log import EventLog

# For logs whose times say little, such as plain sequences: a half-life in later events.
_HALF_LIFE_SHARE = 0.05


def latest_counts(log: EventLog) -> Tensor:
    return next(counts_before(log, [int(log.times_us.max()) + 1]))


def counts_before(log: EventLog, moments_us: Iterable[int]) -> Iterator[Tensor]:
    """(items, ITEM_COUNTS) for each rising moment, from strictly earlier events.

    Counts fade back from the newest of those events; the clock plays no part.
    """
    by_time = np.argsort(log.times_us, kind="stable")
    times_us, items = log.times_us[by_time], log.items[by_time]
    days = ShopDays.of(times_us).days(times_us)
    shares = times_us.searchsorted(times_us) / len(log)
    clocks = [days / half_life for half_life in HALF_LIVES_DAYS] + [shares / _HALF_LIFE_SHARE]
    is_repeat = np.ones(len(log))
    is_repeat[np.unique(log.shoppers * len(log.item_ids) + log.items, return_index=True)[1]] = 0
    is_repeat = is_repeat[by_time]

    counts, start = np.zeros((ITEM_COUNTS, len(log.item_ids))), 0
    for end in times_us.searchsorted(list(moments_us)).tolist():
        if end > start:
            new = slice(start, end)
            for row, clock in zip(counts[:-1], clocks, strict=True):
                row *= 0.5 ** (clock[end - 1] - clock[max(start - 1, 0)])
                row += np.bincount(items[new], 0.5 ** (clock[end - 1] - clock[new]), len(row))
            counts[-1] += np.bincount(items[new], is_repeat[new], len(log.item_ids))
            start = end
        yield torch.from_numpy(counts.T.astype(np.float32, order="C"))
