"""The event store on SQLite. Reads never wait for a writer."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from gputide.models.events.base import EventStore, Tail
from gputide.models.events.event import Event, EventType, Seen
from gputide.models.events.item import Item, ItemChange
from gputide.models.events.shopper import fingerprint, session_shopper, shoppers_of
from gputide.models.events.sqlite.catalogue import change_items, items_since
from gputide.models.events.sqlite.database import Database
from gputide.models.events.sqlite.tails import import_count, read_tails, stage_tails
from gputide.models.events.sqlite.users import blank_user, remember_user

_BATCH_ROWS = 2000

_EVENT_FIELDS = """
    item_id, time_us,
    (SELECT CAST(user_id AS TEXT) FROM users WHERE user_key = live_events.user_key),
    session_id, type, event_id, order_id, request_id
"""
_INSERT = """
    INSERT INTO live_events
        (item_id, time_us, user_key, session_id, type, event_id, order_id, request_id)
    VALUES (
        ?1, ?2, coalesce(?3, (SELECT user_key FROM logins WHERE session_id = ?4)),
        ?4, ?5, ?6, ?7, ?8
    )
    ON CONFLICT (event_id) DO NOTHING
"""

_NEWEST_OF_USER = """
    SELECT id, item_id, time_us, type, order_id FROM live_events WHERE user_key = ?1
    UNION ALL
    SELECT id, item_id, time_us, type, order_id FROM live_events INDEXED BY live_unclaimed
    WHERE session_id = ?2 AND user_key IS NULL
    ORDER BY time_us DESC, id DESC LIMIT ?3
"""
_NEWEST_OF_SESSION = """
    SELECT id, item_id, time_us, type, order_id FROM live_events WHERE session_id = ?2
    ORDER BY time_us DESC, id DESC LIMIT ?3
"""

_COUNTS_AFTER = "SELECT item_id, shoppers, revision FROM item_counts WHERE revision > ?"


class SqliteStore(EventStore):
    remote = False

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self._database = Database(directory)

    def append(self, events: Sequence[Event]) -> list[Event]:
        with self._database.transaction() as sql:
            return [event for event in events if _insert_if_new(sql, event)]

    def update_items(self, changes: Sequence[ItemChange]) -> None:
        with self._database.transaction() as sql:
            change_items(sql, changes)

    def items_since(self, revision: int) -> tuple[int, list[Item]]:
        return items_since(self._database, revision)

    def live_item_counts(self, after: int) -> tuple[int, dict[str, int]]:
        rows = self._database.read(_COUNTS_AFTER, (after,))
        cursor = max((revision for _, _, revision in rows), default=after)
        return cursor, {item_id: count for item_id, count, _ in rows}

    def attributed_events(self) -> Iterator[tuple[str, EventType]]:
        for rows in self._pages("request_id, type", "request_id IS NOT NULL"):
            yield from ((request_id, kind) for _, request_id, kind in rows)

    def close(self) -> None:
        self._database.close()

    def live_batches(self) -> Iterator[list[Event]]:
        for rows in self._pages(_EVENT_FIELDS):
            yield [Event(*row[1:]) for row in rows]

    def import_count(self) -> int:
        return import_count(self._database)

    def commit_import(
        self, number: int, tails: Iterable[Tail], items: Sequence[ItemChange]
    ) -> None:
        stage_tails(self._database, number, tails)
        with self._database.transaction() as sql:
            change_items(sql, items)
            sql.execute("INSERT INTO imports VALUES (?)", (number,))

    def sessions_of(self, user_id: str) -> set[str]:
        query = "SELECT session_id FROM live_events WHERE user_key = ? AND session_id IS NOT NULL"
        return {session_id for (session_id,) in self._database.read(query, (fingerprint(user_id),))}

    def forget(self, user_id: str, shopper_ids: Sequence[str]) -> None:
        user_key, shopper_keys = fingerprint(user_id), map(fingerprint, shopper_ids)
        with self._database.transaction() as sql:
            sql.executemany("DELETE FROM tails WHERE shopper_key = ?", zip(shopper_keys))
            sql.execute(
                "DELETE FROM logins WHERE user_key = ?1 "
                "AND session_id IN (SELECT session_id FROM live_events WHERE user_key = ?1)",
                (user_key,),
            )
            sql.execute("DELETE FROM live_events WHERE user_key = ?", (user_key,))
            blank_user(sql, user_key)
        self._database.purge_deleted()

    def forget_session(self, session_id: str) -> None:
        shopper_key = fingerprint(session_shopper(session_id))
        with self._database.transaction() as sql:
            sql.execute("DELETE FROM tails WHERE shopper_key = ?", (shopper_key,))
            sql.execute("DELETE FROM logins WHERE session_id = ?", (session_id,))
            sql.execute("DELETE FROM live_events WHERE session_id = ?", (session_id,))
        self._database.purge_deleted()

    def _tails_and_live_events(
        self, user_id: str | None, session_id: str | None, limit: int
    ) -> tuple[list[bytes], list[Seen]]:
        query = _NEWEST_OF_SESSION if user_id is None else _NEWEST_OF_USER
        user_key = None if user_id is None else fingerprint(user_id)
        rows = self._database.read(query, (user_key, session_id, limit))
        tails = read_tails(self._database, shoppers_of(user_id, session_id))
        return tails, [Seen._make(row[1:]) for row in reversed(rows)]

    def _pages(self, columns: str, condition: str = "true") -> Iterator[list[Any]]:
        """Live events, each after its id. No read stays open, as that would hold up an erasure."""
        query = f"SELECT id, {columns} FROM live_events WHERE {condition} AND id > ? ORDER BY id"
        after = 0
        while rows := self._database.read(f"{query} LIMIT {_BATCH_ROWS}", (after,)):
            yield rows
            after = rows[-1][0]


def _insert_if_new(sql: sqlite3.Connection, event: Event) -> bool:
    user_key = None if event.user_id is None else remember_user(sql, event.user_id)
    row = (
        event.item_id,
        event.time_us,
        user_key,
        event.session_id,
        event.type,
        event.event_id,
        event.order_id,
        event.request_id,
    )
    is_new = sql.execute(_INSERT, row).rowcount == 1
    if is_new and user_key is not None and event.session_id is not None:
        _log_in(sql, event.session_id, user_key)
    return is_new


def _log_in(sql: sqlite3.Connection, session_id: str, user_key: bytes) -> None:
    sql.execute("INSERT OR REPLACE INTO logins VALUES (?, ?)", (session_id, user_key))
    sql.execute(
        "UPDATE live_events INDEXED BY live_unclaimed SET user_key = ? "
        "WHERE session_id = ? AND user_key IS NULL",
        (user_key, session_id),
    )
