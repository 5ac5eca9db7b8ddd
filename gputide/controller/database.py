"""The controller's SQLite file: its tables, and its format version."""

import sqlite3
from pathlib import Path

from gputide.errors import GputideError

FORMAT_VERSION = 1

_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS entries (
    id INTEGER PRIMARY KEY,
    time TEXT NOT NULL,
    action TEXT NOT NULL,
    code TEXT NOT NULL,
    reason TEXT NOT NULL,
    job_id TEXT
);
CREATE TABLE IF NOT EXISTS placements (
    gpu TEXT PRIMARY KEY,
    goal TEXT NOT NULL,
    step TEXT,
    host TEXT NOT NULL
);
CREATE TABLE IF NOT EXISTS jobs (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    state TEXT NOT NULL,
    job TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS jobs_by_state ON jobs (state, number);
CREATE TABLE IF NOT EXISTS marks (name TEXT PRIMARY KEY, time TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS overrides (
    id INTEGER PRIMARY KEY,
    ended INTEGER NOT NULL DEFAULT 0,
    override TEXT NOT NULL
);
CREATE TABLE IF NOT EXISTS load (slot INTEGER PRIMARY KEY, rps REAL NOT NULL);
CREATE TABLE IF NOT EXISTS recalls (id INTEGER PRIMARY KEY, recall TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value REAL NOT NULL);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


def open_database(path: Path) -> sqlite3.Connection:
    """Each statement commits by itself, and is on disk when it returns."""
    try:
        database = sqlite3.connect(path, isolation_level=None, timeout=10, check_same_thread=False)
        (version,) = database.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            database.close()
            raise GputideError(
                f"{path} has format {version}, but this gputide reads up to {FORMAT_VERSION}; "
                "upgrade gputide"
            )
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("PRAGMA synchronous = FULL")
        # The variables of a job that has ended may have been secrets.
        database.execute("PRAGMA secure_delete = ON")
        if version == 0:
            database.executescript(_SCHEMA)
    except sqlite3.Error as error:
        raise GputideError(f"cannot open the journal {path}: {error}") from None
    return database
