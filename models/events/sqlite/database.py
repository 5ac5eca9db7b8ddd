"""The store's SQLite file: its tables, its format version and its transactions."""

import fcntl
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gputide.models.errors import StoreUnavailableError
from gputide.models.events.version import FORMAT_VERSION, refuse_newer_format

_FILE = "events.sqlite"
_IN_USE_LOCK = "sqlite.lock"
_LOCK_WAIT_S = 5.0
# SQLite's own waiting slows to ten tries a second, which a busy writer starves. So it is kept
# short, and repeated.
_LOCK_TRY_MS = 1

# The last two come from values that SQLite cannot hold.
_FAILURES = (sqlite3.Error, OverflowError, UnicodeError)


def _count_if_alone(row: str, change: int) -> str:
    """For a trigger: changes the item's count unless the shopper has another event on it."""
    return f"""
    INSERT INTO item_counts
    SELECT {row}.item_id, {change}, (SELECT coalesce(max(revision), 0) + 1 FROM item_counts)
    WHERE NOT EXISTS (
        SELECT 1 FROM live_events
        WHERE item_id = {row}.item_id AND shopper = {row}.shopper AND id != {row}.id
    )
    ON CONFLICT DO UPDATE SET shoppers = shoppers + excluded.shoppers, revision = excluded.revision;
    """


_CREATE_TABLES = f"""
BEGIN IMMEDIATE;

CREATE TABLE live_events (
    id INTEGER PRIMARY KEY AUTOINCREMENT,  -- the order of arrival
    event_id TEXT UNIQUE,
    user_key BLOB,
    session_id TEXT,
    item_id TEXT NOT NULL,
    time_us INTEGER NOT NULL,
    type TEXT NOT NULL,
    order_id TEXT,
    request_id TEXT,
    shopper AS (coalesce(user_key, session_id)),
    CHECK (user_key IS NOT NULL OR session_id IS NOT NULL)
);
-- Each is in a history's order, so reading one costs the same however long it has grown.
CREATE INDEX live_by_user ON live_events (user_key, time_us) WHERE user_key IS NOT NULL;
CREATE INDEX live_by_session ON live_events (session_id, time_us) WHERE session_id IS NOT NULL;
CREATE INDEX live_unclaimed ON live_events (session_id, time_us) WHERE user_key IS NULL;
CREATE INDEX live_attributed ON live_events (id, request_id, type) WHERE request_id IS NOT NULL;
CREATE INDEX live_by_item ON live_events (item_id, shopper);

CREATE TABLE item_counts (
    item_id TEXT PRIMARY KEY, shoppers INTEGER NOT NULL, revision INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX counts_by_revision ON item_counts (revision);
CREATE TRIGGER count_event AFTER INSERT ON live_events BEGIN {_count_if_alone("new", 1)} END;
CREATE TRIGGER uncount_event AFTER DELETE ON live_events BEGIN {_count_if_alone("old", -1)} END;
CREATE TRIGGER count_login AFTER UPDATE OF user_key ON live_events BEGIN
    {_count_if_alone("old", -1)} {_count_if_alone("new", 1)}
END;

CREATE TABLE users (user_key BLOB NOT NULL UNIQUE, user_id BLOB NOT NULL);
CREATE TABLE logins (session_id TEXT PRIMARY KEY, user_key BLOB NOT NULL) WITHOUT ROWID;

CREATE TABLE imports (id INTEGER PRIMARY KEY);

CREATE TABLE tails (
    shopper_key BLOB NOT NULL,
    import_id INTEGER NOT NULL,
    seen_json BLOB NOT NULL,
    UNIQUE (shopper_key, import_id)
);

CREATE TABLE items (item_id TEXT PRIMARY KEY, revision INTEGER NOT NULL, fields TEXT NOT NULL);
CREATE INDEX items_by_revision ON items (revision);

PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class Database:
    """One connection. Whatever goes wrong with it is a StoreUnavailableError."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        try:
            self._connection = _connect(directory / _FILE)
        except sqlite3.Error as error:
            raise self._unavailable("open", error) from error
        self._in_use = (directory / _IN_USE_LOCK).open("a")
        fcntl.flock(self._in_use, fcntl.LOCK_SH)

    def read(self, query: str, parameters: Sequence[object] = ()) -> list[Any]:
        try:
            return self._execute_in_turn(query, parameters).fetchall()
        except _FAILURES as error:
            raise self._unavailable("read", error) from error

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Holds the write lock; on leaving, all the changes are on disk, or none is."""
        try:
            with self._connection:
                self._execute_in_turn("BEGIN IMMEDIATE")
                yield self._connection
        except _FAILURES as error:
            raise self._unavailable("write to", error) from error

    def purge_deleted(self) -> None:
        """Empties the write-ahead log, which keeps old copies of pages."""
        deadline = time.monotonic() + _LOCK_WAIT_S
        while self.read("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]:  # 1 for "busy"
            if time.monotonic() > deadline:
                raise self._unavailable("purge", TimeoutError("it is busy; try again"))
            time.sleep(_LOCK_TRY_MS / 1000)

    def close(self) -> None:
        self._connection.close()
        self._in_use.close()

    def _execute_in_turn(self, statement: str, parameters: Sequence[object] = ()) -> sqlite3.Cursor:
        deadline = time.monotonic() + _LOCK_WAIT_S
        while True:
            try:
                return self._connection.execute(statement, parameters)
            except sqlite3.OperationalError as error:
                is_busy = error.sqlite_errorname.startswith("SQLITE_BUSY")
                if not is_busy or time.monotonic() > deadline:
                    raise

    def _unavailable(self, action: str, cause: Exception) -> StoreUnavailableError:
        return StoreUnavailableError(
            f"cannot {action} the event store in {self._directory}: {cause}"
        )


def exists(directory: Path) -> bool:
    return (directory / _FILE).exists()


def is_in_use(directory: Path) -> bool:
    with (directory / _IN_USE_LOCK).open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def delete(directory: Path) -> None:
    for suffix in ("", "-wal", "-shm"):
        (directory / f"{_FILE}{suffix}").unlink(missing_ok=True)


def _connect(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(
        path, timeout=_LOCK_WAIT_S, isolation_level=None, check_same_thread=False
    )
    try:
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        refuse_newer_format(path, version)
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA secure_delete = ON")
        if version == 0:
            connection.executescript(_CREATE_TABLES)
        connection.execute(f"PRAGMA busy_timeout = {_LOCK_TRY_MS}")
    except BaseException:
        connection.close()
        raise
    return connection
