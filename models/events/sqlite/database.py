"""The store's SQLite file: its tables, its format version and its transactions."""

import fcntl
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gputide.models.errors import StoreUnavailableError

FORMAT_VERSION = 1

_FILE = "events.sqlite"
_IN_USE_LOCK = "sqlite.lock"
_WRITE_LOCK_WAIT_S = 5.0

# The last two come from values that SQLite cannot hold.
_FAILURES = (sqlite3.Error, OverflowError, UnicodeError)

_CREATE_TABLES = f"""
BEGIN IMMEDIATE;

CREATE TABLE live_events (
    id INTEGER PRIMARY KEY AUTOINCREMENT,  -- a cursor, so never reused after an erasure
    event_id TEXT UNIQUE,
    user_id TEXT,
    session_id TEXT,
    item_id TEXT NOT NULL,
    time_us INTEGER NOT NULL,
    type TEXT NOT NULL,
    order_id TEXT,
    request_id TEXT,
    CHECK (user_id IS NOT NULL OR session_id IS NOT NULL)
);
-- Each is in a history's order, so reading one costs the same however long it has grown.
CREATE INDEX live_by_user ON live_events (user_id, time_us) WHERE user_id IS NOT NULL;
CREATE INDEX live_by_session ON live_events (session_id, time_us) WHERE session_id IS NOT NULL;
CREATE INDEX live_unclaimed ON live_events (session_id, time_us) WHERE user_id IS NULL;
CREATE INDEX live_attributed ON live_events (id, request_id, type) WHERE request_id IS NOT NULL;

CREATE TABLE item_counts (item_id TEXT PRIMARY KEY, events INTEGER NOT NULL) WITHOUT ROWID;
CREATE TRIGGER count_event AFTER INSERT ON live_events BEGIN
    INSERT INTO item_counts VALUES (new.item_id, 1) ON CONFLICT DO UPDATE SET events = events + 1;
END;
CREATE TRIGGER uncount_event AFTER DELETE ON live_events BEGIN
    UPDATE item_counts SET events = events - 1 WHERE item_id = old.item_id;
    DELETE FROM item_counts WHERE item_id = old.item_id AND events = 0;
END;

CREATE TABLE logins (session_id TEXT PRIMARY KEY, user_id TEXT NOT NULL) WITHOUT ROWID;

CREATE TABLE imports (id INTEGER PRIMARY KEY);

CREATE TABLE tails (
    shopper_id TEXT NOT NULL,
    import_id INTEGER NOT NULL,
    seen_json BLOB NOT NULL,
    UNIQUE (shopper_id, import_id)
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
            return self._connection.execute(query, parameters).fetchall()
        except _FAILURES as error:
            raise self._unavailable("read", error) from error

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Holds the write lock; on leaving, all the changes are on disk, or none is."""
        try:
            with self._connection:
                self._connection.execute("BEGIN IMMEDIATE")
                yield self._connection
        except _FAILURES as error:
            raise self._unavailable("write to", error) from error

    def purge_deleted(self) -> None:
        """Empties the write-ahead log, which keeps old copies of pages."""
        [(busy, _, _)] = self.read("PRAGMA wal_checkpoint(TRUNCATE)")
        if busy:
            raise self._unavailable("purge", TimeoutError("another process is reading; try again"))

    def close(self) -> None:
        self._connection.close()
        self._in_use.close()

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
        path, timeout=_WRITE_LOCK_WAIT_S, isolation_level=None, check_same_thread=False
    )
    try:
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise StoreUnavailableError(
                f"{path} has format version {version}, but this gputide reads up to version "
                f"{FORMAT_VERSION}; upgrade gputide, or use another state folder."
            )
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA secure_delete = ON")
        if version == 0:
            connection.executescript(_CREATE_TABLES)
    except BaseException:
        connection.close()
        raise
    return connection
