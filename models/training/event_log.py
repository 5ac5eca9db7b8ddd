"""Events as arrays of numbers, grouped into each shopper's orders."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from gputide.models.errors import BadDataError
from gputide.models.events.event import SYNTHETIC_ITEM
from gputide.models.events.schema import EVENT_SCHEMA
from gputide.models.history import KINDS, MAX_EVENTS

Ints = NDArray[np.int64]


# Fewer events of a type than this teach nothing about it.
_MIN_EVENTS_OF_A_KIND = 200


@dataclass(frozen=True)
class EventLog:
    """Sorted by shopper, then time. One shopper's events at one time are an order.

    An order holds an item once. `kind_of_type` says which kind each event type counts as.
    """

    rows_read: int
    item_ids: list[str]
    kind_of_type: dict[str, int]
    shopper_ids: pa.Array
    shoppers: Ints
    items: Ints
    times_us: Ints
    kinds: Ints

    def __len__(self) -> int:
        return len(self.items)

    @property
    def synthetic(self) -> bool:
        return all(map(SYNTHETIC_ITEM.fullmatch, self.item_ids))

    @cached_property
    def order_bounds(self) -> Ints:
        """Order n is the events from bound n up to bound n + 1."""
        changes = (np.diff(self.shoppers) != 0) | (np.diff(self.times_us) != 0)
        return np.concatenate(([0], np.flatnonzero(changes) + 1, [len(self)]))

    @cached_property
    def orders(self) -> Ints:
        """Each event's order."""
        return np.repeat(np.arange(len(self.order_bounds) - 1), np.diff(self.order_bounds))

    @cached_property
    def order_shoppers(self) -> Ints:
        return self.shoppers[self.order_bounds[:-1]]

    @cached_property
    def order_times_us(self) -> Ints:
        return self.times_us[self.order_bounds[:-1]]

    @cached_property
    def return_orders(self) -> Ints:
        """The orders that can be predicted, as they are not their shopper's first."""
        return np.flatnonzero(np.diff(self.order_shoppers) == 0) + 1

    def lines_of(self, order: int) -> slice:
        return slice(self.order_bounds[order], self.order_bounds[order + 1])

    def events_before(self, order: int) -> slice:
        """As much of the shopper's history as a model reads."""
        end = self.order_bounds[order]
        return slice(max(self.shoppers.searchsorted(self.shoppers[end]), end - MAX_EVENTS), end)

    def without(self, orders: Ints) -> Self:
        """Fewer events, with the same vocabulary."""
        return self.take(np.flatnonzero(~np.isin(self.orders, orders)))

    def take(self, rows: Ints) -> Self:
        return replace(
            self,
            shoppers=self.shoppers[rows],
            items=self.items[rows],
            times_us=self.times_us[rows],
            kinds=self.kinds[rows],
        )


def read_events(path: Path) -> pa.Table:
    try:
        table = pq.read_table(path, columns=EVENT_SCHEMA.names)
    except FileNotFoundError:
        table = None
    except (OSError, pa.ArrowException) as error:
        raise BadDataError(f"{path} is not a Parquet file of events: {error}") from error
    if table is None or not table.num_rows:
        raise BadDataError("There are no events to train on; load some with `gputide import`.")
    return table


def read_event_log(path: Path) -> EventLog:
    """The same events give the same log, whatever their sequence in the file."""
    table = read_events(path)
    shoppers, shopper_ids = _encode_sorted(table["user_id"])
    items, item_ids = _encode_sorted(table["item_id"])
    orders, _ = encode_column(table["order_id"])
    times_us = order_times(table["timestamp"].cast(pa.int64()).to_numpy(), shoppers, orders)
    kind_of_type, kinds = _kinds(table["type"])

    rows = np.lexsort((-kinds, items, times_us, shoppers))
    lines = np.stack([shoppers[rows], times_us[rows], items[rows]])
    rows = rows[np.append(True, np.diff(lines).any(axis=0))]
    log = EventLog(
        len(table),
        item_ids.to_pylist(),
        kind_of_type,
        shopper_ids,
        shoppers,
        items,
        times_us,
        kinds,
    )
    return log.take(rows)


def encode_column(column: pa.ChunkedArray) -> tuple[Ints, pa.Array]:
    """A number for each text, or -1 for null, and the texts by number."""
    encoded = column.dictionary_encode().combine_chunks()
    return encoded.indices.fill_null(-1).to_numpy().astype(np.int64), encoded.dictionary


def _encode_sorted(column: pa.ChunkedArray) -> tuple[Ints, pa.Array]:
    codes, texts = encode_column(column)
    ascending = pc.sort_indices(texts)
    return np.argsort(ascending.to_numpy())[codes], texts.take(ascending)


def _kinds(types: pa.ChunkedArray) -> tuple[dict[str, int], Ints]:
    """A rare type counts as the commonest: to a log of purchases, a click is like a purchase."""
    kinds = pc.index_in(types, pa.array(KINDS)).fill_null(0).to_numpy()
    counts = np.bincount(kinds, minlength=len(KINDS))
    counted_as = np.where(counts >= _MIN_EVENTS_OF_A_KIND, range(len(KINDS)), counts.argmax())
    return dict(zip(KINDS, counted_as.tolist(), strict=True)), counted_as[kinds]


def order_times(times_us: Ints, shoppers: Ints, orders: Ints) -> Ints:
    """Gives all of a shopper's events with one order id the time of the first."""
    named = orders >= 0
    keys, order_of = np.unique(
        orders[named] * (shoppers.max() + 1) + shoppers[named], return_inverse=True
    )
    first_us = np.full(len(keys), np.iinfo(np.int64).max)
    np.minimum.at(first_us, order_of, times_us[named])
    aligned = times_us.copy()
    aligned[named] = first_us[order_of]
    return aligned
