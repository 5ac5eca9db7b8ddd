"""The event store on Redis. Every key begins with `gputide:`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from itertools import count
from pathlib import Path
from typing import cast

import msgspec

from gputide.models.events.base import EventStore, Tail
from gputide.models.events.event import Event, EventType, Seen
from gputide.models.events.item import Item, ItemChange
from gputide.models.events.redis import catalogue, live_scripts
from gputide.models.events.redis.binding import Binding
from gputide.models.events.redis.durability import durability_warning, start_log_rewrite
from gputide.models.events.redis.mark import Mark
from gputide.models.events.redis.server import Server
from gputide.models.events.redis.tails import COMMIT_TAILS_FUNCTION, remove_tails, stage_tails
from gputide.models.events.shopper import fingerprint, session_shopper, user_shopper

# A shopper waits for a history. The rest may wait for the disk, or be large.
_HISTORY_TIMEOUT_S = 0.1
_TIMEOUT_S = 2.0

_BATCH_EVENTS = 2000

_COMMIT_IMPORT = f"""{catalogue.COMMIT_ITEMS_FUNCTION}{COMMIT_TAILS_FUNCTION}
commit_items(ARGV[2], ARGV[3])
commit_tails()
redis.call('SET', 'gputide:imports', ARGV[1])
"""

_decode_events = msgspec.json.Decoder(list[Event]).decode
_decode_page = msgspec.json.Decoder(list[tuple[Event, str | None]]).decode
_decode_counts = msgspec.json.Decoder(dict[str, int]).decode


class RedisStore(EventStore):
    remote = True

    def __init__(self, directory: Path, url: str) -> None:
        super().__init__(directory)
        binding = Binding(directory)
        named_by = binding.url_file if binding.url() == url else "store.url"
        self._server = Server(url, _TIMEOUT_S, named_by)
        self._history_server = Server(url, _HISTORY_TIMEOUT_S, named_by)
        self.mark = Mark(self._server, directory)

    def append(self, events: Sequence[Event]) -> list[Event]:
        if not events:
            return []
        self.mark.claim()
        positions = self._server.run(live_scripts.APPEND, *map(_encode_event, events))
        return [events[position] for position in positions]

    def update_items(self, changes: Sequence[ItemChange]) -> None:
        if changes:
            self.mark.claim()
            catalogue.update_items(self._server, changes)

    def items_since(self, revision: int) -> tuple[int, list[Item]]:
        return catalogue.items_since(self._server, revision)

    def live_item_counts(self, after: int) -> tuple[int, dict[str, int]]:
        counts: dict[str, int] = {}
        while True:
            newest, after, batch = self._server.run(live_scripts.COUNTS, after, _BATCH_EVENTS)
            counts |= _decode_counts(batch)
            if after == newest:
                return after, counts

    def attributed_events(self) -> Iterator[tuple[str, EventType]]:
        for events in self.live_batches():
            yield from ((e.request_id, e.type) for e in events if e.request_id is not None)

    def lost_at(self) -> float | None:
        return self.mark.lost_at()

    def restore_items(self, items: Iterable[Item]) -> None:
        changes = (cast(ItemChange, asdict(item)) for item in items)
        catalogue.update_items(self._server, changes, overwrite=False)

    def durability_warning(self) -> str | None:
        return durability_warning(self._server)

    def close(self) -> None:
        self._server.close()
        self._history_server.close()

    def live_batches(self) -> Iterator[list[Event]]:
        for after in count(0, _BATCH_EVENTS):
            newest, page = self._server.run(live_scripts.PAGE, after, _BATCH_EVENTS)
            if events := [_given_to(owner, event) for event, owner in _decode_page(page)]:
                yield events
            if after + _BATCH_EVENTS >= newest:
                return

    def import_count(self) -> int:
        self.mark.check()  # every import, snapshot and erasure begins here
        return int(self._server.command("GET", "gputide:imports") or 0)

    def commit_import(
        self, number: int, tails: Iterable[Tail], items: Sequence[ItemChange]
    ) -> None:
        self.mark.claim()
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
        self._forget("user", user_id, shopper_ids)

    def forget_session(self, session_id: str) -> None:
        self._forget("session", session_id, [session_shopper(session_id)])

    def _tails_and_live_events(
        self, user_id: str | None, session_id: str | None, limit: int
    ) -> tuple[list[bytes], list[Seen]]:
        sources: list[str | bytes] = []
        if user_id is not None:
            sources += [f"gputide:user:{user_id}", fingerprint(user_shopper(user_id))]
        if session_id is not None:
            kind = "session" if user_id is None else "unclaimed"
            sources += [f"gputide:{kind}:{session_id}", fingerprint(session_shopper(session_id))]
        live, *tails = self._history_server.run(live_scripts.HISTORY, limit, *sources)
        return tails, [Seen(e.item_id, e.time_us, e.type, e.order_id) for e in _decode_events(live)]

    def _forget(self, kind: str, own_id: str, shopper_ids: Sequence[str]) -> None:
        remove_tails(self._server, shopper_ids)
        while self._server.run(live_scripts.FORGET, kind, own_id, _BATCH_EVENTS):
            pass
        start_log_rewrite(self._server)


def _encode_event(event: Event) -> bytes:
    """Without the missing fields, since Lua takes a JSON null for true."""
    fields = msgspec.to_builtins(event)
    return msgspec.json.encode({name: value for name, value in fields.items() if value is not None})


def _given_to(owner: str | None, event: Event) -> Event:
    return event if owner == event.user_id else replace(event, user_id=owner)
