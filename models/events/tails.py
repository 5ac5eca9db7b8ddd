"""Each shopper's newest events, cut from a table of many shoppers'."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gputide.models.events.ledger import TAIL_LENGTH, Tail


def tails_of(events: pa.Table) -> Iterator[Tail]:
    """Sorted by shopper, which SQLite inserts fastest. Ties in time keep their order."""
    shoppers = pc.unique(events["user_id"]).sort()
    shopper_of_row = pc.index_in(events["user_id"], shoppers).to_numpy()
    times_us = events["timestamp"].cast(pa.int64()).to_numpy()
    items = pc.dictionary_encode(events["item_id"]).combine_chunks()
    item_ids = items.dictionary.to_numpy(zero_copy_only=False)[items.indices.to_numpy()]

    rows = np.lexsort((times_us, shopper_of_row))
    ends = np.cumsum(np.bincount(shopper_of_row))
    start = 0
    for shopper_id, end in zip(shoppers.to_pylist(), ends.tolist(), strict=True):
        newest = rows[max(start, end - TAIL_LENGTH) : end]
        yield Tail(shopper_id, item_ids[newest].tolist(), times_us[newest].tolist())
        start = end
