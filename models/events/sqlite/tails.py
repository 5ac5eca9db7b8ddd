"""The tails of imported history.

An import's tails are written in many short transactions, so that live events are never kept
waiting. Readers ignore them until one last transaction adds the import's row.
"""

import time
from collections.abc import Iterable, Sequence

from gputide.models.events.base import Tail
from gputide.models.events.batches import batches
from gputide.models.events.shopper import fingerprint
from gputide.models.events.sqlite.database import Database

_ROWS_PER_TRANSACTION = 2000

_READ = """
    SELECT seen_json FROM tails
    WHERE shopper_key = ? AND import_id <= (SELECT max(id) FROM imports)
    ORDER BY import_id DESC LIMIT 1
"""

# Those of an import that never committed, and those that a committed one replaced.
_DEAD = """
    SELECT rowid FROM tails AS old WHERE import_id > ?1 OR EXISTS (
        SELECT 1 FROM tails
        WHERE shopper_key = old.shopper_key AND import_id > old.import_id AND import_id <= ?1
    )
"""


def read_tails(database: Database, shopper_ids: Sequence[str]) -> list[bytes]:
    keys = map(fingerprint, shopper_ids)
    return [tail for key in keys for (tail,) in database.read(_READ, (key,))]


def import_count(database: Database) -> int:
    return int(database.read("SELECT coalesce(max(id), 0) FROM imports")[0][0])


def stage_tails(database: Database, import_id: int, tails: Iterable[Tail]) -> None:
    dead = database.read(_DEAD, (import_count(database),))
    _write_politely(database, "DELETE FROM tails WHERE rowid = ?", dead)
    rows = ((key, import_id, seen_json) for key, seen_json in tails)
    _write_politely(database, "INSERT INTO tails VALUES (?, ?, ?)", rows)


def _write_politely(database: Database, statement: str, rows: Iterable[Sequence[object]]) -> None:
    resume_at = 0.0
    for batch in batches(rows, _ROWS_PER_TRANSACTION):
        time.sleep(max(0.0, resume_at - time.monotonic()))
        with database.transaction() as sql:
            locked_at = time.monotonic()
            sql.executemany(statement, batch)
        # SQLite's writers poll for the lock and don't queue: without a gap they would starve.
        freed_at = time.monotonic()
        resume_at = freed_at + (freed_at - locked_at)
