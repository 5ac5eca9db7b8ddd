"""Each shopper's newest events, cut from a table of many shoppers'."""

from collections.abc import Iterator

import msgspec
import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from gputide.models.events.base import TAIL_LENGTH, Tail
from gputide.models.events.shopper import fingerprint

# Only this many shoppers' events are Python objects at a time.
_SHOPPERS_AT_A_TIME = 1000


def tails_of(events: pa.Table) -> Iterator[Tail]:
    """Sorted by key, which SQLite inserts fastest. Ties in time keep their order."""
    keys, shopper_of_row = _keys_and_places(events["user_id"])
    times_us = events["timestamp"].cast(pa.int64()).combine_chunks()
    rows_by_shopper = _newest_rows(shopper_of_row, times_us.to_numpy())
    # In Seen's order, and each in one piece: taking rows from many pieces would join them anew.
    columns = [
        events["item_id"].combine_chunks(),
        times_us,
        events["type"].combine_chunks(),
        events["order_id"].combine_chunks(),
    ]
    for first in range(0, len(keys), _SHOPPERS_AT_A_TIME):
        some_keys = keys.slice(first, _SHOPPERS_AT_A_TIME).to_pylist()
        groups = [next(rows_by_shopper) for _ in some_keys]
        rows = pa.array(np.concatenate(groups))
        values = (column.take(rows).to_numpy(zero_copy_only=False).tolist() for column in columns)
        seen = list(zip(*values, strict=True))
        start = 0
        for key, group in zip(some_keys, groups, strict=True):
            yield Tail(key, msgspec.json.encode(seen[start : start + len(group)]))
            start += len(group)


def _keys_and_places(shopper_ids: pa.ChunkedArray) -> tuple[pa.Array, npt.NDArray[np.int32]]:
    """The shoppers' keys in order, and each row's place among them."""
    shoppers = pc.unique(shopper_ids)
    keys = pa.array(map(fingerprint, shoppers.to_numpy(zero_copy_only=False)), pa.binary())
    order = pc.sort_indices(keys)
    return keys.take(order), pc.index_in(shopper_ids, shoppers.take(order)).to_numpy()


def _newest_rows(
    shopper_of_row: npt.NDArray[np.int32], times_us: npt.NDArray[np.int64]
) -> Iterator[npt.NDArray[np.intp]]:
    """For each shopper in turn, the rows of their tail."""
    rows = np.lexsort((times_us, shopper_of_row))
    start = 0
    for end in np.cumsum(np.bincount(shopper_of_row)).tolist():
        yield rows[max(start, end - TAIL_LENGTH) : end]
        start = end
