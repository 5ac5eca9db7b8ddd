import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pyarrow as pa
import pytest

from gputide.models.errors import StoreUnavailableError
from gputide.models.events import archive
from gputide.models.events.archive import add_events, imported_tables
from gputide.models.events.event import Event
from gputide.models.events.ledger import TAIL_LENGTH
from gputide.models.events.schema import EVENT_SCHEMA
from gputide.models.events.store import EventStore


def views(*rows):
    """A table of (user, item, time in microseconds) rows."""
    records = [
        {"user_id": user, "item_id": item, "timestamp": time, "type": "view"}
        for user, item, time in rows
    ]
    return pa.Table.from_pylist(records, EVENT_SCHEMA)


@pytest.fixture
def store(tmp_path):
    with EventStore(tmp_path / "events") as store:
        yield store


def test_history_merges_imports_and_live_events_by_time(store):
    store.append([Event("live", 25, "ana"), Event("anonymous", 15, session_id="s")])
    add_events(store, views(("ana", "c", 30), ("bo", "x", 5), ("ana", "b", 20)))
    add_events(store, views(("ana", "a", 10)))
    assert store.history("ana", "s", 10) == ["a", "anonymous", "b", "live", "c"]
    assert store.history("ana", "s", 2) == ["live", "c"]
    assert store.history("bo", None, 10) == ["x"]


def test_the_tail_is_the_newest_rows_with_ties_in_their_order(store):
    items = [f"item-{n * 7 % 300}" for n in range(300)]
    add_events(store, views(*[("ana", item, 1) for item in items]))
    assert store.history("ana", None, 1000) == items[-TAIL_LENGTH:]


def test_an_overlapping_export_adds_only_what_is_new(store):
    march = views(("ana", "a", 1), ("ana", "b", 2))
    assert add_events(store, march) == 2
    assert add_events(store, march) == 0
    assert add_events(store, views()) == 0
    assert add_events(store, views(("ana", "b", 2), ("ana", "c", 3))) == 1
    assert store.history("ana", None, 10) == ["a", "b", "c"]


def test_equal_rows_are_separate_events(store):
    view = ("ana", "mug", 1)
    assert add_events(store, views(view, view)) == 2
    assert add_events(store, views(view, view, view)) == 1


def test_concurrent_imports_store_each_event_once(store):
    def run(n):
        with EventStore(store.directory) as own:
            return add_events(own, views(("ana", "shared", 0), ("ana", str(n), n)))

    with ThreadPoolExecutor(3) as pool:
        assert sum(pool.map(run, [1, 2, 3])) == 4
    assert store.history("ana", None, 10) == ["shared", "1", "2", "3"]


def test_an_import_that_dies_halfway_leaves_no_trace(store, monkeypatch):
    add_events(store, views(("000", "old", 1)))
    all_tails = archive.tails_of

    def die_after_the_first_transaction(events):
        yield from all_tails(events)
        store.append([Event("live", 3, "000")])  # the import doesn't hold the write lock
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(archive, "tails_of", die_after_the_first_transaction)
        with pytest.raises(KeyboardInterrupt):
            add_events(store, views(*[(f"{n:03d}", "lost", 2) for n in range(2500)]))
    assert store.history("000", None, 10) == ["old", "live"]

    assert add_events(store, views(("bo", "new", 4))) == 1
    assert store.history("000", None, 10) == ["old", "live"]
    assert [table["item_id"].to_pylist() for table in imported_tables(store)] == [["old"], ["new"]]


def test_replaced_tails_do_not_pile_up(store):
    for time in range(4):
        add_events(store, views(("ana", "mug", time)))
    with closing(sqlite3.connect(store.directory / "events.sqlite")) as connection:
        assert connection.execute("SELECT import_id FROM tails").fetchall() == [(3,), (4,)]


def test_a_damaged_stored_file_is_named(store):
    add_events(store, views(("ana", "mug", 1)))
    (store.directory / "imported/000001.parquet").write_bytes(b"PAR1")
    with pytest.raises(StoreUnavailableError, match=r"000001\.parquet"):
        add_events(store, views(("ana", "tea", 2)))
