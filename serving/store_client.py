"""The event store, as the event loop uses it. No shopper waits on a store that is down."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

from gputide.models.errors import StoreUnavailableError
from gputide.models.events.base import EventStore
from gputide.models.events.event import Event, Seen
from gputide.models.events.item import Item, ItemChange

log = logging.getLogger(__name__)

Result = TypeVar("Result")

_REMOTE_READERS = 4


class Cursor(NamedTuple):
    items: int = 0
    events: int = 0


class Changes(NamedTuple):
    cursor: Cursor
    items: list[Item]
    event_counts: dict[str, int]


class StoreClient:
    def __init__(self, open_store: Callable[[], EventStore]) -> None:
        self._inline = open_store()
        self._readers = _Workers(open_store, _REMOTE_READERS, "history")
        # Apart, so that a long erasure holds up no event, and no write holds up the catalogue.
        self._writer = _Workers(open_store, 1, "events")
        self._eraser = _Workers(open_store, 1, "erasure")
        self._follower = _Workers(open_store, 1, "catalogue")
        # Only `changes`, which is polled, turns it true again.
        self.is_up = True

    async def history(
        self, user_id: str | None, session_id: str | None, limit: int
    ) -> list[Seen] | None:
        """None while the store is down."""

        def read(store: EventStore) -> list[Seen]:
            return store.history(user_id and str(user_id), session_id and str(session_id), limit)

        if not self.is_up:
            return None
        try:
            # A local read takes less time than handing it to a thread.
            return await self._readers.run(read) if self._inline.remote else read(self._inline)
        except StoreUnavailableError as error:
            self._note_failure(error)
            return None

    async def changes(self, since: Cursor) -> Changes | None:
        """None while the store is down."""

        def read(store: EventStore) -> Changes:
            revision, items = store.items_since(since.items)
            position, counts = store.live_item_counts(since.events)
            return Changes(Cursor(revision, position), items, counts)

        try:
            changes = await self._follower.run(read)
        except StoreUnavailableError as error:
            self._note_failure(error)
            return None
        if not self.is_up:
            log.info("the store answers again")
            self.is_up = True
        return changes

    async def append(self, events: Sequence[Event]) -> list[Event]:
        return await self._writer.run(lambda store: store.append(events))

    async def update_items(self, changes: Sequence[ItemChange]) -> None:
        await self._writer.run(lambda store: store.update_items(changes))

    async def erase(self, user_id: str) -> None:
        await self._eraser.run(lambda store: store.erase(user_id))

    def _note_failure(self, error: StoreUnavailableError) -> None:
        if self.is_up:
            log.error("answering without stored histories: %s", error)
            self.is_up = False


class _Workers:
    """Threads that each have the store open."""

    def __init__(self, open_store: Callable[[], EventStore], threads: int, name: str) -> None:
        self._open_store = open_store
        self._pool = ThreadPoolExecutor(threads, thread_name_prefix=name)
        self._own = threading.local()
        self._failed_at = 0.0

    async def run(self, work: Callable[[EventStore], Result]) -> Result:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._pool, self._do, work, time.monotonic())

    def _do(self, work: Callable[[EventStore], Result], queued_at: float) -> Result:
        # Or each caller in the queue would sit out the time-outs of all those before it.
        if queued_at < self._failed_at:
            raise StoreUnavailableError("The store failed while this request waited for it.")
        try:
            if not hasattr(self._own, "store"):
                self._own.store = self._open_store()
            return work(self._own.store)
        except StoreUnavailableError:
            self._failed_at = time.monotonic()
            raise
