"""The stored events as one file for training."""

from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from gputide.models.events.archive import imported_tables
from gputide.models.events.event import SYNTHETIC_ITEM
from gputide.models.events.parquet import write_parquet
from gputide.models.events.schema import EVENT_SCHEMA
from gputide.models.events.store import EventStore


@dataclass(frozen=True)
class Snapshot:
    events: int
    synthetic: bool


def write_snapshot(store: EventStore, directory: Path, *, min_own_events: int = 1) -> Snapshot:
    """Writes `directory`/events.parquet, sorted by time: the shop's events or the synthetic ones.

    The two never mix. The shop's own take over with its first import, or once it has sent
    `min_own_events` live, so that a newcomer's trial click needn't end the synthetic shop.
    """
    imported = pa.concat_tables([EVENT_SCHEMA.empty_table(), *imported_tables(store)])
    events = pa.concat_tables([imported, _live_events(store)])
    is_synthetic = _is_synthetic(events["item_id"])

    own_imported = imported.num_rows - _count(is_synthetic[: imported.num_rows])
    own = events.num_rows - _count(is_synthetic)
    shop_has_started = own_imported > 0 or own >= min_own_events
    synthetic = not shop_has_started and own < events.num_rows

    events = events.filter(pc.equal(is_synthetic, synthetic))
    write_parquet(events.sort_by("timestamp"), directory / "events.parquet")
    return Snapshot(events=events.num_rows, synthetic=synthetic)


def has_imported_events(store: EventStore) -> bool:
    return bool(store.imports.files())


def _live_events(store: EventStore) -> pa.Table:
    batches = [
        pa.record_batch(list(zip(*rows, strict=True)), schema=EVENT_SCHEMA)
        for rows in store.live_batches()
    ]
    return pa.Table.from_batches(batches, EVENT_SCHEMA)


def _is_synthetic(item_ids: pa.ChunkedArray) -> pa.ChunkedArray:
    synthetic = [item for item in pc.unique(item_ids).to_pylist() if SYNTHETIC_ITEM.fullmatch(item)]
    return pc.is_in(item_ids, pa.array(synthetic, pa.string()))


def _count(mask: pa.ChunkedArray) -> int:
    return int(pc.sum(mask, min_count=0).as_py())
