"""Which imports are committed, and the tail of imported history that each shopper is served from.

An import's tails are written in many short transactions, so that live events are never kept
waiting. Readers ignore them until one last transaction adds the import's row.
"""

import json
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from gputide.models.events.database import Database

TAIL_LENGTH = 200

_ROWS_PER_TRANSACTION = 2000

_READ_TAIL = """
    SELECT item_ids, times_us FROM tails
    WHERE shopper_id = ? AND import_id <= (SELECT max(id) FROM imports)
    ORDER BY import_id DESC LIMIT 1
"""

_to_json = json.JSONEncoder(separators=(",", ":")).encode


class Tail(NamedTuple):
    """A shopper's newest imported events, oldest first."""

    shopper_id: str
    item_ids: list[str]
    times_us: list[int]


class ImportLedger:
    def __init__(self, database: Database) -> None:
        self._database = database

    def files(self) -> list[str]:
        """The committed imports' files, relative to the store's folder, in the order stored."""
        return [file for (file,) in self._database.read("SELECT file FROM imports ORDER BY id")]

    def tail(self, shopper_id: str) -> list[tuple[int, str]]:
        """Times and item ids, oldest first."""
        rows = self._database.read(_READ_TAIL, (shopper_id,))
        if not rows:
            return []
        item_ids, times_us = rows[0]
        return list(zip(json.loads(times_us), json.loads(item_ids), strict=True))

    def commit(self, file: str, events: int, tails: Iterable[Tail]) -> None:
        """Publishes the file and its tails at once. The caller lets one import run at a time."""
        [(import_id,)] = self._database.read("SELECT coalesce(max(id), 0) + 1 FROM imports")
        self._drop_dead_tails(import_id)
        self._write_politely(
            "INSERT INTO tails VALUES (?, ?, ?, ?)",
            (
                (shopper_id, import_id, _to_json(item_ids), _to_json(times_us))
                for shopper_id, item_ids, times_us in tails
            ),
        )
        with self._database.transaction() as sql:
            sql.execute("INSERT INTO imports VALUES (?, ?, ?)", (import_id, file, events))

    def _drop_dead_tails(self, next_import_id: int) -> None:
        """Those of an import that never committed, and those that a committed one replaced."""
        dead = self._database.read(
            """
            SELECT rowid FROM tails AS old WHERE import_id >= ?1 OR EXISTS (
                SELECT 1 FROM tails
                WHERE shopper_id = old.shopper_id AND import_id > old.import_id AND import_id < ?1
            )
            """,
            (next_import_id,),
        )
        self._write_politely("DELETE FROM tails WHERE rowid = ?", iter(dead))

    def _write_politely(self, statement: str, rows: Iterator[Sequence[object]]) -> None:
        while batch := list(islice(rows, _ROWS_PER_TRANSACTION)):
            with self._database.transaction() as sql:
                locked_at = time.monotonic()
                sql.executemany(statement, batch)
            # SQLite's writers poll for the lock and don't queue: without a gap they would starve.
            time.sleep(time.monotonic() - locked_at)
