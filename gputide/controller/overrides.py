"""What operators have ordered: each with an owner, a reason and an expiry, and kept on disk."""

import sqlite3
from collections.abc import Callable
from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from gputide.controller.journal import Journal, utc_now

Kind = Literal["recall", "freeze", "sale", "shadow", "cordon", "move"]


class Override(BaseModel):
    id: int = 0
    kind: Kind
    owner: str
    reason: str
    starts: datetime
    expires: datetime
    # A GPU's id, for `cordon` and `move`; the host of a `move`; the peak of a `sale`.
    gpu: str | None = None
    host: str | None = None
    rps: float | None = None

    @property
    def label(self) -> str:
        of_gpu = f" of {self.gpu}" if self.gpu else ""
        to_host = f" to {self.host}" if self.host else ""
        return f"{self.owner}'s {self.kind}{of_gpu}{to_host} ({self.reason})"


class Overrides:
    def __init__(
        self, database: sqlite3.Connection, journal: Journal, now: Callable[[], datetime] = utc_now
    ) -> None:
        self.now = now
        self._database = database
        self._journal = journal
        rows = database.execute("SELECT override FROM overrides WHERE NOT ended ORDER BY id")
        self._standing = [Override.model_validate_json(text) for (text,) in rows]

    def standing(self, *kinds: Kind) -> list[Override]:
        """Those in force and those to come; of any kind, if none is given."""
        now = self.now()
        return [o for o in self._standing if now < o.expires and (not kinds or o.kind in kinds)]

    def in_force(self, *kinds: Kind) -> list[Override]:
        return [override for override in self.standing(*kinds) if override.starts <= self.now()]

    def add(self, override: Override) -> Override:
        (number,) = self._database.execute(
            "SELECT ifnull(max(id), 0) + 1 FROM overrides"
        ).fetchone()
        override = override.model_copy(update={"id": number})
        query = "INSERT INTO overrides (id, override) VALUES (?, ?)"
        self._database.execute(query, (number, override.model_dump_json()))
        self._standing.append(override)
        period = " to ".join(
            t.isoformat(" ", "minutes") for t in (override.starts, override.expires)
        )
        self._journal.record("override", override.kind, f"{override.label}, from {period}")
        return override

    def end(self, override: Override, code: str, how: str) -> None:
        self._database.execute("UPDATE overrides SET ended = 1 WHERE id = ?", (override.id,))
        self._standing.remove(override)
        self._journal.record("override", code, f"{override.label} {how}")

    def sweep(self) -> None:
        for override in [each for each in self._standing if each.expires <= self.now()]:
            self.end(override, "expired", "has expired")
