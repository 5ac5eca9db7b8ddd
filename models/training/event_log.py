"""Events as arrays of numbers, grouped into each shopper's orders."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from gputide.models.errors import BadDataError
from gputide.models.events.event import SYNTHETIC_ITEM
from gputide.models.events.schema import EVENT_SCHEMA

Ints = NDArray[np.int64]


@dataclass(frozen=True)
class EventLog:
    """Sorted by shopper, then time. One shopper's events at one time are an order."""

    item_ids: list[str]
    shoppers: Ints
    items: Ints
    times_us: Ints

    def __len__(self) -> int:
        return len(self.items)

    @property
    def synthetic(self) -> bool:
        return all(map(SYNTHETIC_ITEM.fullmatch, self.item_ids))

    def where(self, keep: NDArray[np.bool_]) -> Self:
        """Fewer events, with the same vocabulary."""
        return replace(
            self, shoppers=self.shoppers[keep], items=self.items[keep], times_us=self.times_us[keep]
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


def read_event_log(path: Path, seed: int) -> EventLog:
    table = read_events(path)
    shoppers, _ = encode_column(table["user_id"])
    items, item_ids = encode_column(table["item_id"])
    orders, _ = encode_column(table["order_id"])
    times_us = order_times(table["timestamp"].cast(pa.int64()).to_numpy(), shoppers, orders)
    # An order's lines have no sequence. Exports often sort them by item, which must not be learnt.
    shuffled = np.random.default_rng(seed).permutation(len(items))
    rows = shuffled[np.lexsort((times_us[shuffled], shoppers[shuffled]))]
    return EventLog(item_ids.to_pylist(), shoppers[rows], items[rows], times_us[rows])


def encode_column(column: pa.ChunkedArray) -> tuple[Ints, pa.Array]:
    """A number for each text, or -1 for null, and the texts by number."""
    encoded = column.dictionary_encode().combine_chunks()
    return encoded.indices.fill_null(-1).to_numpy().astype(np.int64), encoded.dictionary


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
