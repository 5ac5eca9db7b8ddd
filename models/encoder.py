"""From the shop's ids, times and event types to what one model reads."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import repeat

import numpy as np

from gputide.models.events.event import Seen
from gputide.models.history import MAX_EVENTS, History
from gputide.models.shop_days import ShopDays

_UNKNOWN = -1


@dataclass(frozen=True)
class Vocabulary:
    """What a model knows of its shop. `dates` are the days with events, counted from 1970."""

    item_ids: list[str]
    kind_of_type: dict[str, int]
    dates: list[int]
    newest_event_us: int


class Encoder:
    """Runs on the gateway's event loop, so it keeps per-event work out of Python loops."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._index = {item_id: index for index, item_id in enumerate(vocabulary.item_ids)}
        self._shop_days = ShopDays(np.array(vocabulary.dates))

    def indices(self, item_ids: Iterable[str]) -> list[int]:
        return [index for index in map(self._index.get, item_ids) if index is not None]

    def history(self, seen: Sequence[Seen]) -> History | None:
        if not seen:
            return None
        item_ids, times, types, order_ids = zip(*seen[-MAX_EVENTS:], strict=True)
        items = np.fromiter(map(self._index.get, item_ids, repeat(_UNKNOWN)), np.int64)
        known = items != _UNKNOWN
        if not known.any():
            return None
        kinds = np.fromiter(map(self._vocabulary.kind_of_type.__getitem__, types), np.int64)
        times_us = np.array(_order_times(self._timed(times), order_ids), np.int64)[known]
        return History.of(items[known], times_us, self._shop_days.days(times_us), kinds[known])

    def cart(self, item_ids: Iterable[str]) -> History | None:
        items = np.unique(self.indices(item_ids))[:MAX_EVENTS]
        if not len(items):
            return None
        kinds = np.full(len(items), self._vocabulary.kind_of_type["cart"])
        return History.cart(items, kinds)

    def _timed(self, times: Sequence[int | None]) -> list[int]:
        """Events without a time follow all that is known, a microsecond apart."""
        known = [time_us for time_us in times if time_us is not None]
        if len(known) == len(times):
            return known
        now_us = max([self._vocabulary.newest_event_us, *known]) + 1
        return [now_us + n if time_us is None else time_us for n, time_us in enumerate(times)]


def _order_times(times_us: list[int], order_ids: Sequence[str | None]) -> list[int]:
    """Gives all events with one order id the time of the first, as training does."""
    first_us = dict(zip(reversed(order_ids), reversed(times_us), strict=True))
    first_us.pop(None, None)
    return list(map(first_us.get, order_ids, times_us))
