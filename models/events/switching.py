"""Points a folder at a Redis server without losing or hiding what it has stored."""

import sys
from dataclasses import asdict, replace
from pathlib import Path
from typing import cast

from gputide.models.errors import BadDataError, StoreUnavailableError
from gputide.models.events.base import EventStore
from gputide.models.events.item import ItemChange
from gputide.models.events.redis.binding import Binding
from gputide.models.events.redis.store import RedisStore
from gputide.models.events.redis.url import address_of, check_url
from gputide.models.events.sqlite import database
from gputide.models.events.sqlite.store import SqliteStore


def switch_to_redis(directory: Path, url: str) -> EventStore:
    """Changes nothing if the folder already uses `url`. If it is interrupted, repeat it."""
    binding = Binding(directory)
    is_known = binding.url() == url
    try:
        check_url(url)
    except ValueError as error:
        named_by = f"the URL in {binding.url_file}" if is_known else "store.url"
        raise BadDataError(f"{named_by} {error}") from None
    store = RedisStore(directory, url)
    try:
        is_usable = is_known or _try_out(binding, store, url)
        if moving := database.exists(directory):
            _carry_over(directory, store)
        if is_usable and not is_known:
            binding.remember_url(url)
        if moving:
            database.delete(directory)
            print(f"Moved the SQLite store in {directory} to {address_of(url)}", file=sys.stderr)
    except BaseException:
        store.close()
        raise
    return store


def _try_out(binding: Binding, store: RedisStore, url: str) -> bool:
    """Whether a new URL works. Only the server that the folder already uses may be down."""
    old_url, store_id = binding.url(), binding.store_id()
    old_address = old_url and address_of(old_url)
    try:
        found = store.mark.found()
    except StoreUnavailableError:
        if old_address == address_of(url):
            return False
        raise
    if store_id and old_address not in (None, address_of(url)) and found != store_id:
        raise BadDataError(
            f"store.url is {address_of(url)}, but this site's live events and catalogue are in "
            f"{old_address}; set it back, or copy that server's data to the new one. "
            f"To go on without them, delete {binding.id_file}."
        )
    store.mark.check()
    return True


def _carry_over(directory: Path, target: EventStore) -> None:
    from gputide.models.events.imports import committed_imports  # which loads Arrow

    if database.is_in_use(directory):
        raise BadDataError(
            f"store.url is set, but another process is using the SQLite store in {directory}; "
            "stop the site and try again, which moves the data to Redis, or unset store.url."
        )
    with SqliteStore(directory) as source:
        with committed_imports(source) as files:
            _copy_live_events(source, target)
            _, items = source.items_since(0)
            target.update_items([cast(ItemChange, asdict(item)) for item in items])
        if files:
            target.restore_imports()


def _copy_live_events(source: EventStore, target: EventStore) -> None:
    position = 0
    for events in source.live_batches():
        # With an id for every event, a second attempt copies none twice.
        target.append(
            [
                replace(event, event_id=event.event_id or f"\x1fmoved:{n}:{event.time_us}")
                for n, event in enumerate(events, position)
            ]
        )
        position += len(events)
