import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from gputide.models.errors import StoreUnavailableError
from gputide.models.events.event import Event
from gputide.models.events.store import EventStore


@pytest.fixture
def store(tmp_path):
    with EventStore(tmp_path / "events") as store:
        yield store


def test_history_is_the_newest_items_oldest_first(store):
    store.append([Event(item, time, "ana") for item, time in [("c", 3), ("a", 1), ("b", 2)]])
    assert store.history("ana", None, 10) == ["a", "b", "c"]
    assert store.history("ana", None, 2) == ["b", "c"]
    assert store.history("ana", None, 0) == []
    assert store.history("bo", None, 10) == []
    assert store.history(None, None, 10) == []


def test_ties_in_time_keep_the_order_of_arrival(store):
    store.append([Event(item, 1, "ana") for item in "zbza"])
    assert store.history("ana", None, 3) == ["b", "z", "a"]


def test_a_repeated_event_id_counts_once(store):
    event = Event("mug", 1, "ana", event_id="e1")
    store.append([event, event])
    store.append([event, Event("tea", 2, "ana", event_id="e2")])
    assert store.history("ana", None, 10) == ["mug", "tea"]


def test_users_and_sessions_are_separate_name_spaces(store):
    store.append([Event("mug", 1, user_id="7"), Event("tea", 2, session_id="7")])
    assert store.history("7", None, 10) == ["mug"]
    assert store.history(None, "7", 10) == ["tea"]
    assert store.history("7", "7", 10) == ["mug", "tea"]


def test_a_login_gives_the_user_the_whole_session(store):
    store.append([Event("before", 1, session_id="s")])
    store.append([Event("login", 2, "ana", "s"), Event("after", 3, session_id="s")])
    for user_id, session_id in [("ana", None), ("ana", "s"), (None, "s")]:
        assert store.history(user_id, session_id, 10) == ["before", "login", "after"]


def test_two_users_of_one_browser_keep_their_own_events(store):
    store.append([Event("a1", 1, session_id="s"), Event("a2", 2, "ana", "s")])
    store.append([Event("b1", 3, "bo", "s"), Event("b2", 4, session_id="s")])
    assert store.history("ana", "s", 10) == ["a1", "a2"]
    assert store.history("bo", "s", 10) == ["b1", "b2"]


def test_a_batch_that_fails_stores_nothing(store):
    with pytest.raises(StoreUnavailableError):
        store.append([Event("mug", 1, "ana"), Event("nobody's", 2)])
    store.append([Event("tea", 3, "ana")])
    assert store.history("ana", None, 10) == ["tea"]


def test_opening_and_reading_do_not_wait_for_a_writer(store):
    store.append([Event("mug", 1, "ana")])
    with closing(sqlite3.connect(store.directory / "events.sqlite")) as writer:
        writer.execute("BEGIN EXCLUSIVE")
        with EventStore(store.directory) as reader:
            assert reader.history("ana", None, 10) == ["mug"]


def test_another_thread_can_use_the_store(store):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(store.append, [Event("mug", 1, "ana")]).result()
    assert store.history("ana", None, 10) == ["mug"]


def test_processes_share_a_new_store_and_their_events_survive_a_kill(tmp_path):
    script = """
import os, pathlib, sys
from gputide.models.events.event import Event
from gputide.models.events.store import EventStore
assert not {"pyarrow", "duckdb", "numpy"} & set(sys.modules)
EventStore(pathlib.Path(sys.argv[1])).append([Event(sys.argv[2], int(sys.argv[2]), "ana")])
os.kill(os.getpid(), 9)
"""
    writers = [subprocess.Popen([sys.executable, "-c", script, tmp_path, n]) for n in "1234"]
    assert [writer.wait() for writer in writers] == [-9] * 4
    with EventStore(tmp_path) as store:
        assert store.history("ana", None, 10) == list("1234")


def test_a_newer_format_is_refused(store):
    with closing(sqlite3.connect(store.directory / "events.sqlite")) as connection:
        connection.execute("PRAGMA user_version = 99")
    with pytest.raises(StoreUnavailableError, match=r"format version 99.*upgrade gputide"):
        EventStore(store.directory)


def test_a_damaged_database_is_reported(tmp_path):
    (tmp_path / "events.sqlite").write_text("not a database, but long enough to have a header")
    with pytest.raises(StoreUnavailableError, match="cannot open the event store"):
        EventStore(tmp_path)
