"""Imported history: one immutable Parquet file per import, which counts once the ledger has it."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from gputide.models.errors import StoreUnavailableError
from gputide.models.events.locks import file_lock
from gputide.models.events.overlap import without_known
from gputide.models.events.parquet import read_parquet, write_parquet
from gputide.models.events.schema import EVENT_SCHEMA
from gputide.models.events.store import EventStore
from gputide.models.events.tails import tails_of

_FOLDER = "imported"


def add_events(store: EventStore, events: pa.Table) -> int:
    """Stores those of the events that are new, all or none, and returns how many they are."""
    events = events.cast(EVENT_SCHEMA)
    try:
        # Imports take turns, so that each sees all that the one before it stored.
        with file_lock(store.directory / "import.lock"):
            _remove_partial_files(store)
            return _add_new(store, events)
    except OSError as error:
        raise StoreUnavailableError(
            f"cannot write to the event store in {store.directory}: {error}"
        ) from error


def imported_tables(store: EventStore) -> Iterator[pa.Table]:
    """One table for each import, in the order stored."""
    for file in store.imports.files():
        yield read_parquet(store.directory / file)


def _add_new(store: EventStore, events: pa.Table) -> int:
    known = pa.concat_tables(
        [
            EVENT_SCHEMA.empty_table(),
            *(_of_shoppers_in(events, table) for table in imported_tables(store)),
        ]
    )
    new = without_known(events, known)
    if new.num_rows:
        # An import that died before its commit had this same name, so its file is replaced.
        file = f"{_FOLDER}/{len(store.imports.files()) + 1:06d}.parquet"
        write_parquet(new, store.directory / file)
        changed_histories = pa.concat_tables([_of_shoppers_in(new, known), new])
        store.imports.commit(file, new.num_rows, tails_of(changed_histories))
    return int(new.num_rows)


def _of_shoppers_in(wanted: pa.Table, events: pa.Table) -> pa.Table:
    return events.filter(pc.is_in(events["user_id"], pc.unique(wanted["user_id"])))


def _remove_partial_files(store: EventStore) -> None:
    for path in (store.directory / _FOLDER).glob(".*.partial"):
        path.unlink()
