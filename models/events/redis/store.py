"""The event store on Redis. Every key begins with `gputide:`."""

import uuid
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path

import msgspec

from gputide.models.errors import StoreUnavailableError
from gputide.models.events.base import EventStore, Tail
from gputide.models.events.event import Event, EventType, Seen
from gputide.models.events.files import folder_errors
from gputide.models.events.item import Item, ItemChange
from gputide.models.events.redis import catalogue, live_scripts
from gputide.models.events.redis.binding import Binding
from gputide.models.events.redis.durability import durability_warning
from gputide.models.events.redis.server import Server
from gputide.models.events.redis.tails import COMMIT_TAILS_FUNCTION, remove_tails, stage_tails
from gputide.models.events.shopper import session_shopper, user_shopper

FORMAT_VERSION = 1

_BATCH_EVENTS = 2000

# Arguments: a fresh id and the format's version. Returns those that the database has.
_CLAIM = """
redis.call('MSETNX', 'gputide:id', ARGV[1], 'gputide:format', ARGV[2])
return redis.call('MGET', 'gputide:id', 'gputide:format')
"""

_COMMIT_IMPORT = f"""{catalogue.COMMIT_ITEMS_FUNCTION}{COMMIT_TAILS_FUNCTION}
commit_items(ARGV[2], ARGV[3])
commit_tails()
redis.call('SET', 'gputide:imports', ARGV[1])
"""

_decode_events = msgspec.json.Decoder(list[Event]).decode
_decode_page = msgspec.json.Decoder(list[tuple[Event, str | None]]).decode
_decode_counts = msgspec.json.Decoder(dict[str, int], strict=False).decode


class RedisStore(EventStore):
    remote = True

    def __init__(self, directory: Path, url: str) -> None:
        super().__init__(directory)
        self._server = Server(url)
        self._is_claimed = False

    def append(self, events: Sequence[Event]) -> list[Event]:
        if not events:
            return []
        with self._writing():
            positions = self._server.run(live_scripts.APPEND, *map(_encode_event, events))
        return [events[position] for position in positions]

    def update_items(self, changes: Sequence[ItemChange]) -> None:
        if changes:
            with self._writing():
                catalogue.update_items(self._server, changes)

    def items_since(self, revision: int) -> tuple[int, list[Item]]:
        return catalogue.items_since(self._server, revision)

    def live_item_counts(self, after: int) -> tuple[int, dict[str, int]]:
        if after == 0:
            cursor, totals = self._server.run(live_scripts.ALL_COUNTS)
            return cursor, _decode_counts(totals)
        counts: Counter[str] = Counter()
        for reached, events in self._pages(after):
            cursor = reached
            counts.update(event.item_id for event in events)
        # The cursor goes back only if the server has lost its data.
        return (cursor, dict(counts)) if cursor >= after else self.live_item_counts(0)

    def attributed_events(self) -> Iterator[tuple[str, EventType]]:
        for events in self.live_batches():
            yield from ((e.request_id, e.type) for e in events if e.request_id is not None)

    def durability_warning(self) -> str | None:
        return durability_warning(self._server)

    def close(self) -> None:
        self._server.close()

    def store_id(self) -> str | None:
        store_id: bytes | None = self._server.command("GET", "gputide:id")
        return store_id.decode() if store_id else None

    def live_batches(self) -> Iterator[list[Event]]:
        return (events for _, events in self._pages(after=0) if events)

    def import_count(self) -> int:
        return int(self._server.command("GET", "gputide:imports") or 0)

    def commit_import(
        self, number: int, tails: Iterable[Tail], items: Sequence[ItemChange]
    ) -> None:
        with self._writing():
            stage_tails(self._server, tails)
            self._server.run(_COMMIT_IMPORT, number, *catalogue.stage_items(self._server, items))
            catalogue.apply_queued_items(self._server)

    def sessions_of(self, user_id: str) -> set[str]:
        sessions: set[str | None] = set()
        for first in count(0, _BATCH_EVENTS):
            last = first + _BATCH_EVENTS - 1
            events = self._server.run(live_scripts.EVENTS_OF_USER, user_id, first, last)
            if not events:
                break
            sessions.update(msgspec.json.decode(event).get("session_id") for event in events)
        return {session_id for session_id in sessions if session_id is not None}

    def forget(self, user_id: str, shopper_ids: Sequence[str]) -> None:
        remove_tails(self._server, shopper_ids)
        while self._server.run(live_scripts.FORGET, user_id, _BATCH_EVENTS):
            pass
        # Redis's log has the removed data until it is rewritten.
        self._server.command_if_allowed("BGREWRITEAOF")

    def _tails_and_live_events(
        self, user_id: str | None, session_id: str | None, limit: int
    ) -> tuple[list[bytes], list[Seen]]:
        sources: list[str] = []
        if user_id is not None:
            sources += [f"gputide:user:{user_id}", user_shopper(user_id)]
        if session_id is not None:
            kind = "session" if user_id is None else "unclaimed"
            sources += [f"gputide:{kind}:{session_id}", session_shopper(session_id)]
        live, *tails = self._server.run(live_scripts.HISTORY, limit, *sources)
        return tails, [Seen(e.item_id, e.time_us, e.type, e.order_id) for e in _decode_events(live)]

    def _pages(self, after: int) -> Iterator[tuple[int, list[Event]]]:
        """The events after a number, each batch with the number that it reaches. At least one."""
        while True:
            newest, page = self._server.run(live_scripts.PAGE, after, _BATCH_EVENTS)
            after = min(after + _BATCH_EVENTS, newest)
            yield after, [_given_to(owner, event) for event, owner in _decode_page(page)]
            if after == newest:
                return

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Before its first write, a store marks the database and has the folder note the mark."""
        with folder_errors(self.directory):
            if not self._is_claimed:
                self._claim()
            yield

    def _claim(self) -> None:
        store_id, version = self._server.run(_CLAIM, uuid.uuid4().hex, FORMAT_VERSION)
        if int(version) > FORMAT_VERSION:
            raise StoreUnavailableError(
                f"{self._server.address} has format version {int(version)}, but this gputide "
                f"writes version {FORMAT_VERSION}; upgrade gputide, or use another database."
            )
        Binding(self.directory).remember_store_id(store_id.decode())
        self._is_claimed = True


def _encode_event(event: Event) -> bytes:
    """Without the missing fields, since Lua takes a JSON null for true."""
    fields = msgspec.to_builtins(event)
    return msgspec.json.encode({name: value for name, value in fields.items() if value is not None})


def _given_to(owner: str | None, event: Event) -> Event:
    return event if owner == event.user_id else replace(event, user_id=owner)
