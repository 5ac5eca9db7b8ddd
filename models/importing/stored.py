"""A look at earlier imports that takes no lock and writes nothing, as a dry run must."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from gputide.models.events.overlap import without_known
from gputide.models.events.parquet import read_events
from gputide.models.events.tombstones import Tombstones


def count_new(events: pa.Table, directory: Path) -> int:
    """How many of the events `add_events` would store."""
    shoppers = pc.unique(events["user_id"])
    if (tombstones := Tombstones(directory)) and (erased := tombstones.among(shoppers.to_pylist())):
        ends = pa.array(erased.values(), events["timestamp"].type)
        erased_until = ends.take(pc.index_in(events["user_id"], pa.array(erased.keys())))
        events = events.filter(pc.greater(events["timestamp"], erased_until).fill_null(True))
    return len(without_known(events, read_events(_files(directory), shoppers)))


def imported_items(directory: Path) -> list[pa.Array]:
    return [pc.unique(read_events([file])["item_id"]) for file in _files(directory)]


def _files(directory: Path) -> list[Path]:
    return sorted((directory / "imported").glob("[0-9]" * 6 + ".parquet"))
