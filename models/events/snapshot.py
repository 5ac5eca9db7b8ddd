"""The stored events as one file for training."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gputide.models.events.base import EventStore
from gputide.models.events.event import SYNTHETIC_ITEM, Event
from gputide.models.events.imports import committed_imports, imported_files
from gputide.models.events.parquet import read_events, write_events
from gputide.models.events.schema import EVENT_SCHEMA
from gputide.models.events.shopper import shoppers_of
from gputide.models.events.snapshot_list import remember_snapshot


@dataclass(frozen=True)
class Snapshot:
    events: int
    synthetic: bool


def write_snapshot(store: EventStore, directory: Path, *, min_own_events: int = 1) -> Snapshot:
    """Writes `directory`/events.parquet, sorted by time: the shop's events or the synthetic ones.

    The two never mix. The shop's own take over with its first import, or once it has sent
    `min_own_events` live, so that a newcomer's trial click needn't end the synthetic shop.
    """
    path = directory / "events.parquet"
    with committed_imports(store) as files:
        events, synthetic = _one_shop(read_events(files), _live_events(store), min_own_events)
        remember_snapshot(store.directory, path)
        write_events(events.sort_by("timestamp"), path)
    return Snapshot(events=events.num_rows, synthetic=synthetic)


def has_imported_events(store: EventStore) -> bool:
    return bool(imported_files(store.directory)) or store.import_count() > 0


def _one_shop(imported: pa.Table, live: pa.Table, min_own_events: int) -> tuple[pa.Table, bool]:
    """The events to train on, and whether they are the synthetic shop's."""
    events = pa.concat_tables([imported, _without_imported_purchases(live, imported)])
    is_synthetic = _is_synthetic(events["item_id"])

    own_imported = imported.num_rows - _count(is_synthetic[: imported.num_rows])
    own = events.num_rows - _count(is_synthetic)
    shop_has_started = own_imported > 0 or own >= min_own_events
    synthetic = not shop_has_started and own < events.num_rows
    if 0 < own < events.num_rows:
        events = events.filter(pc.equal(is_synthetic, synthetic))
    return events, synthetic


def _live_events(store: EventStore) -> pa.Table:
    batches = [
        pa.record_batch(list(zip(*map(_row, events), strict=True)), schema=EVENT_SCHEMA)
        for events in store.live_batches()
    ]
    return pa.Table.from_batches(batches, EVENT_SCHEMA)


def _row(event: Event) -> tuple[str, str, int, str, str | None]:
    shopper_id = shoppers_of(event.user_id, event.session_id)[0]
    return shopper_id, event.item_id, event.time_us, event.type, event.order_id


def _without_imported_purchases(live: pa.Table, imported: pa.Table) -> pa.Table:
    """A shop's export repeats the purchases that it sent live, though seldom at the same time."""
    live_orders = pc.unique(live["order_id"]).drop_null()
    if len(live_orders) == 0:
        return live
    repeats = imported.filter(pc.is_in(imported["order_id"], live_orders))
    repeats = repeats.filter(pc.equal(repeats["type"], "purchase"))
    positions = pa.array(np.arange(live.num_rows))
    kept = live.append_column("position", positions).join(
        repeats, keys=["user_id", "item_id", "type", "order_id"], join_type="left anti"
    )
    return live.take(kept["position"].sort())


def _is_synthetic(item_ids: pa.ChunkedArray) -> pa.ChunkedArray:
    synthetic = [item for item in pc.unique(item_ids).to_pylist() if SYNTHETIC_ITEM.fullmatch(item)]
    return pc.is_in(item_ids, pa.array(synthetic, pa.string()))


def _count(mask: pa.ChunkedArray) -> int:
    return int(pc.sum(mask, min_count=0).as_py())
