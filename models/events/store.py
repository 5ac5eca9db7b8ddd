"""The event store as the gateway sees it. It needs only the standard library."""

import sqlite3
from collections.abc import Iterator, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Self

from gputide.models.events.database import Database
from gputide.models.events.event import Event
from gputide.models.events.ledger import ImportLedger
from gputide.models.events.shopper import session_shopper, user_shopper

# A shopper's id, the item's, the time in microseconds, the type and the order's id.
LiveRow = tuple[str, str, int, str, str | None]

_INSERT = """
    INSERT INTO live_events
        (event_id, user_id, session_id, item_id, time_us, type, order_id, request_id)
    VALUES (
        ?1, coalesce(?2, (SELECT user_id FROM logins WHERE session_id = ?3)),
        ?3, ?4, ?5, ?6, ?7, ?8
    )
    ON CONFLICT (event_id) DO NOTHING
"""

# For a known user, the session adds only anonymous events: the rest are theirs or someone else's.
_NEWEST_OF_USER = """
    SELECT time_us, id, item_id FROM live_events WHERE user_id = ?1
    UNION ALL
    SELECT time_us, id, item_id FROM live_events INDEXED BY live_unclaimed
    WHERE session_id = ?2 AND user_id IS NULL
    ORDER BY time_us DESC, id DESC LIMIT ?3
"""
_NEWEST_OF_SESSION = """
    SELECT time_us, id, item_id FROM live_events WHERE session_id = ?2
    ORDER BY time_us DESC, id DESC LIMIT ?3
"""


class EventStore:
    """Live events and imported history, in one folder that many processes may have open.

    An instance serves one thread at a time. Failures are StoreUnavailableErrors.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._database = Database(directory)
        self.imports = ImportLedger(self._database)

    def append(self, events: Sequence[Event]) -> None:
        """Stores all the events or none, durably. A repeated `event_id` counts once."""
        with self._database.transaction() as sql:
            for event in events:
                is_new = _insert(sql, event)
                if is_new and event.user_id is not None and event.session_id is not None:
                    _log_in(sql, event.session_id, event.user_id)

    def history(self, user_id: str | None, session_id: str | None, limit: int) -> list[str]:
        """The shopper's newest item ids, oldest first. It never waits for a writer."""
        if limit <= 0:
            return []
        events: list[tuple[int, str]] = []
        if user_id is not None:
            events += self.imports.tail(user_shopper(user_id))
        if session_id is not None:
            events += self.imports.tail(session_shopper(session_id))
        query = _NEWEST_OF_SESSION if user_id is None else _NEWEST_OF_USER
        live = self._database.read(query, (user_id, session_id, limit))
        events += [(time_us, item_id) for time_us, _, item_id in reversed(live)]
        events.sort(key=itemgetter(0))
        return [item_id for _, item_id in events[-limit:]]

    def live_batches(self) -> Iterator[list[LiveRow]]:
        """Every live event, in the order of arrival."""
        query = """
            SELECT user_id, session_id, item_id, time_us, type, order_id
            FROM live_events ORDER BY id
        """
        for rows in self._database.read_in_batches(query, size=65_536):
            yield [_live_row(*row) for row in rows]

    def close(self) -> None:
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _live_row(
    user_id: str | None, session_id: str, item_id: str, time_us: int, kind: str, order: str | None
) -> LiveRow:
    shopper_id = session_shopper(session_id) if user_id is None else user_shopper(user_id)
    return shopper_id, item_id, time_us, kind, order


def _insert(sql: sqlite3.Connection, event: Event) -> bool:
    row = (
        event.event_id,
        event.user_id,
        event.session_id,
        event.item_id,
        event.time_us,
        event.type,
        event.order_id,
        event.request_id,
    )
    return sql.execute(_INSERT, row).rowcount == 1


def _log_in(sql: sqlite3.Connection, session_id: str, user_id: str) -> None:
    """Gives the user the session's anonymous events, so far and until another user logs in."""
    sql.execute("INSERT OR REPLACE INTO logins VALUES (?, ?)", (session_id, user_id))
    sql.execute(
        "UPDATE live_events INDEXED BY live_unclaimed SET user_id = ? "
        "WHERE session_id = ? AND user_id IS NULL",
        (user_id, session_id),
    )
