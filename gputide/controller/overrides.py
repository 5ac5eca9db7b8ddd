"""Operators' overrides. Each has an owner, a reason and an expiry, and is kept on disk."""

from collections.abc import Callable
from datetime import datetime

from gputide.api.overrides import Kind, Override
from gputide.base.errors import UnavailableError
from gputide.controller.journal.database import Database
from gputide.controller.journal.entries import Journal, utc_now
from gputide.controller.journal.events import (
    Notice,
)
from gputide.controller.journal.health import Ids

KEPT_OVERRIDES = 10_000
_END = "UPDATE overrides SET ended = 1 WHERE id = ?"
_PRUNE = "DELETE FROM overrides WHERE ended AND id <= ?"


class Overrides:
    def __init__(
        self,
        database: Database,
        journal: Journal,
        now: Callable[[], datetime] = utc_now,
        ids: Ids | None = None,
    ) -> None:
        self.now = now
        self._database = database
        self._journal = journal
        self._ids = ids or Ids(database)
        rows = database.read("SELECT override FROM overrides WHERE NOT ended ORDER BY id")
        self._standing = [Override.model_validate_json(text) for (text,) in rows]

    def standing(self, *kinds: Kind) -> list[Override]:
        """Those in force and those to come; of any kind, if none is given."""
        now = self.now()
        return [o for o in self._standing if now < o.expires and (not kinds or o.kind in kinds)]

    def in_force(self, *kinds: Kind) -> list[Override]:
        return [override for override in self.standing(*kinds) if override.starts <= self.now()]

    def add(self, override: Override) -> Override:
        """Stores an override. A full disk raises, but a recall or a freeze still takes effect."""
        database, number = self._database, self._ids.next("override")
        override = override.model_copy(update={"id": number})
        brings_gpus_home = override.kind in ("recall", "freeze")
        write = database.write if brings_gpus_home else database.write_now
        insert = "INSERT INTO overrides (id, override) VALUES (?, ?)"
        write(insert, number, override.model_dump_json())
        unstored = database.problem
        self._ids.save()
        database.write(_PRUNE, number - KEPT_OVERRIDES)
        self._standing.append(override)
        period = " to ".join(
            t.isoformat(" ", "minutes") for t in (override.starts, override.expires)
        )
        self._journal.record(
            Notice(action="override", code=override.kind, text=f"{override.label}, from {period}")
        )
        if unstored:
            raise UnavailableError(
                f"{unstored}. The {override.kind} takes effect all the same, but a controller "
                "that restarts before there is room may forget it"
            )
        return override

    def end(self, override: Override, code: str, how: str) -> None:
        self._database.write_now(_END, override.id)
        self._forget(override, code, how)

    def drop(self, override: Override, code: str, how: str) -> None:
        """As `end`, but a full disk does not prevent it."""
        self._database.write(_END, override.id)
        self._forget(override, code, how)

    def sweep(self) -> None:
        for override in [each for each in self._standing if each.expires <= self.now()]:
            self.drop(override, "expired", "has expired")

    def _forget(self, override: Override, code: str, how: str) -> None:
        self._standing.remove(override)
        self._journal.record(Notice(action="override", code=code, text=f"{override.label} {how}"))
