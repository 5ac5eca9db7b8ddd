"""The store's SQLite file: its tables, its format version and its transactions."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gputide.models.errors import StoreUnavailableError
from gputide.models.events.locks import file_lock

FORMAT_VERSION = 1

_WRITE_LOCK_WAIT_S = 5.0

_CREATE_TABLES = f"""
BEGIN IMMEDIATE;

CREATE TABLE live_events (
    id INTEGER PRIMARY KEY,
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
CREATE INDEX live_by_user ON live_events (user_id, time_us, id, item_id)
    WHERE user_id IS NOT NULL;
CREATE INDEX live_by_session ON live_events (session_id, time_us, id, item_id)
    WHERE session_id IS NOT NULL;
CREATE INDEX live_unclaimed ON live_events (session_id, time_us, id, item_id)
    WHERE user_id IS NULL;

CREATE TABLE logins (session_id TEXT PRIMARY KEY, user_id TEXT NOT NULL) WITHOUT ROWID;

CREATE TABLE imports (id INTEGER PRIMARY KEY, file TEXT NOT NULL, events INTEGER NOT NULL);

CREATE TABLE tails (
    shopper_id TEXT NOT NULL,
    import_id INTEGER NOT NULL,
    item_ids TEXT NOT NULL,
    times_us TEXT NOT NULL,
    UNIQUE (shopper_id, import_id)
);

PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class Database:
    """One connection. Whatever goes wrong with it is a StoreUnavailableError."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        try:
            directory.mkdir(parents=True, exist_ok=True)
            # SQLite doesn't wait for a rival when it switches a new file to WAL: it just fails.
            with file_lock(directory / "open.lock"):
                self._connection = _connect(directory / "events.sqlite")
        except (sqlite3.Error, OSError) as error:
            raise self._unavailable("open", error) from error

    def read(self, query: str, parameters: Sequence[object] = ()) -> list[Any]:
        try:
            return self._connection.execute(query, parameters).fetchall()
        except sqlite3.Error as error:
            raise self._unavailable("read", error) from error

    def read_in_batches(self, query: str, size: int) -> Iterator[list[Any]]:
        """All the batches show the store as it was when the first was read."""
        try:
            cursor = self._connection.execute(query)
            while rows := cursor.fetchmany(size):
                yield rows
        except sqlite3.Error as error:
            raise self._unavailable("read", error) from error

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Holds the write lock; on leaving, all the changes are on disk, or none is."""
        try:
            with self._connection:
                self._connection.execute("BEGIN IMMEDIATE")
                yield self._connection
        except sqlite3.Error as error:
            raise self._unavailable("write to", error) from error

    def close(self) -> None:
        self._connection.close()

    def _unavailable(self, action: str, cause: Exception) -> StoreUnavailableError:
        return StoreUnavailableError(
            f"cannot {action} the event store in {self._directory}: {cause}"
        )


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
        if version == 0:
            connection.executescript(_CREATE_TABLES)
    except BaseException:
        connection.close()
        raise
    return connection
