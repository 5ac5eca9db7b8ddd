"""Keeps some shoppers' newest events from training, to score the model on.

Only a sample of shoppers is held out, so that the newest events still reach the very weights
that are scored and then served.
"""

from dataclasses import dataclass

import numpy as np

from gputide.models.training.event_log import EventLog

NEWEST_SHARE = 0.1
MAX_SHOPPERS = 500


@dataclass(frozen=True)
class HeldOutOrder:
    history: list[int]
    items: frozenset[int]


def hold_out(log: EventLog, seed: int) -> tuple[EventLog, list[HeldOutOrder]]:
    """The events to train on, and each sampled shopper's first order from the cut on."""
    cut_us = np.sort(log.times_us)[int(len(log) * (1 - NEWEST_SHARE))]
    newest = log.times_us >= cut_us
    returning = np.intersect1d(log.shoppers[~newest], log.shoppers[newest])
    sample_size = min(len(returning) // 2, MAX_SHOPPERS)
    sample = np.random.default_rng(seed).choice(returning, sample_size, replace=False)
    orders = [_first_order_from(log, shopper, cut_us) for shopper in sample]
    return log.where(~(newest & np.isin(log.shoppers, sample))), orders


def _first_order_from(log: EventLog, shopper: int, cut_us: int) -> HeldOutOrder:
    own = slice(*np.searchsorted(log.shoppers, [shopper, shopper + 1]))
    items, times_us = log.items[own], log.times_us[own]
    before = times_us < cut_us
    in_order = times_us == times_us[~before][0]
    return HeldOutOrder(items[before].tolist(), frozenset(items[in_order].tolist()))
