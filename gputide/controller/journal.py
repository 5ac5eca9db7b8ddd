"""The audit trail, and the intent behind each GPU's move. Written before anything is done."""

import logging
import sqlite3
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple

from pydantic import BaseModel

log = logging.getLogger(__name__)


def utc_now() -> datetime:
    return datetime.now(UTC)


class Entry(BaseModel):
    id: int
    time: datetime
    action: str
    code: str
    reason: str
    job_id: str | None


class Placement(NamedTuple):
    goal: str
    host: str
    step: str | None


class Journal:
    def __init__(self, database: sqlite3.Connection, now: Callable[[], datetime] = utc_now) -> None:
        self._database = database
        self._now = now
        # Of all entries, by action and code, so that a restart of the controller loses none.
        rows = database.execute("SELECT action, code, count(*) FROM entries GROUP BY action, code")
        self.counts: Counter[tuple[str, ...]] = Counter({row[:2]: row[2] for row in rows})

    def record(
        self, action: str, code: str, reason: str, job_id: str | None = None, gpu: str | None = None
    ) -> None:
        fields = {"action": action, "code": code, "job_id": job_id, "gpu": gpu}
        log.info("%s: %s", action, reason, extra=fields)
        self._database.execute(
            "INSERT INTO entries (time, action, code, reason, job_id) VALUES (?, ?, ?, ?, ?)",
            (self._now().isoformat(), action, code, reason, job_id),
        )
        self.counts[action, code] += 1

    def entries(self, limit: int, after: int = 0) -> list[Entry]:
        """The newest `limit` entries after the one with that id, oldest first."""
        rows = self._database.execute(
            "SELECT id, time, action, code, reason, job_id FROM entries "
            "WHERE id > ? ORDER BY id DESC LIMIT ?",
            (after, limit),
        ).fetchall()
        return [Entry(**dict(zip(Entry.model_fields, row, strict=True))) for row in reversed(rows)]

    def record_placement(self, gpu: str, goal: str, host: str, step: str | None) -> None:
        """`step` is the one about to be taken; None once the GPU has arrived."""
        self._database.execute(
            "REPLACE INTO placements VALUES (?, ?, ?, ?)", (gpu, goal, step, host)
        )

    def placements(self) -> dict[str, Placement]:
        """By the GPU's UUID."""
        rows = self._database.execute("SELECT gpu, goal, host, step FROM placements")
        return {gpu: Placement(*rest) for gpu, *rest in rows}

    def mark(self, name: str) -> datetime | None:
        row = self._database.execute("SELECT time FROM marks WHERE name = ?", (name,)).fetchone()
        return datetime.fromisoformat(row[0]) if row else None

    def set_mark(self, name: str, time: datetime) -> None:
        self._database.execute("REPLACE INTO marks VALUES (?, ?)", (name, time.isoformat()))

    def clear_mark(self, name: str) -> None:
        self._database.execute("DELETE FROM marks WHERE name = ?", (name,))
