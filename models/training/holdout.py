"""Which of the newest orders are kept from the network: to judge a model, and to fit its mixers.

Only half of the shoppers give up orders, so that the newest items and trends still reach it.
"""

import hashlib
from itertools import islice

import numpy as np

from gputide.models.training.event_log import EventLog, Ints

_MAX_EXAM_ORDERS = 500
_MAX_EXAM_SHARE = 0.1
_SHOPPERS_TO_SPARE_HALF = 200

_MAX_PRACTICE_ORDERS = 4000
_MAX_PRACTICE_SHARE = 0.2
_PRACTICE_ORDERS_EACH = 3


def exam_orders(log: EventLog) -> Ints:
    """The last orders of the shoppers who came back most recently.

    No seed plays a part, so that runs on the same events are judged on the same orders.
    """
    orders = _last_orders(log, each=1)
    wanted = min(_MAX_EXAM_ORDERS, int(len(log.return_orders) * _MAX_EXAM_SHARE))
    spare_half = len(orders) >= _SHOPPERS_TO_SPARE_HALF
    newest_first = _newest_first(log, orders, np.random.default_rng(0)).tolist()
    chosen = (order for order in newest_first if not spare_half or _in_exam_half(log, order))
    return np.fromiter(islice(chosen, wanted), np.int64)


def practice_orders(log: EventLog, seed: int) -> Ints:
    """Recent orders, oldest first. A shopper who gives up one gives up all later ones."""
    rng = np.random.default_rng(seed)
    orders = _last_orders(log, _PRACTICE_ORDERS_EACH)
    takes_part = rng.random(len(log.shopper_ids)) < 0.5
    orders = orders[takes_part[log.order_shoppers[orders]]]
    wanted = min(_MAX_PRACTICE_ORDERS, int(len(log.return_orders) * _MAX_PRACTICE_SHARE))
    return _newest_first(log, orders, rng)[:wanted][::-1]


def _last_orders(log: EventLog, each: int) -> Ints:
    orders, shoppers = log.return_orders, log.order_shoppers
    if log.past:  # whose counts have the earlier ones for good
        orders = orders[log.order_times_us[orders] >= log.past.until_us]
    return orders[shoppers.searchsorted(shoppers[orders], side="right") - orders <= each]


def _newest_first(log: EventLog, orders: Ints, rng: np.random.Generator) -> Ints:
    shuffled = rng.permutation(orders)
    return shuffled[np.argsort(-log.order_times_us[shuffled], kind="stable")]


def _in_exam_half(log: EventLog, order: int) -> bool:
    """Drawn anew for each order, so that no shopper is always left out of training."""
    shopper_id = log.shopper_ids[log.order_shoppers[order]].as_py()
    return hashlib.sha256(f"{shopper_id} {log.order_times_us[order]}".encode()).digest()[0] < 128
