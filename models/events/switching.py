"""Points a folder at a Redis server without losing or hiding what it has stored."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import cast

from gputide.models.errors import BadDataError
from gputide.models.events.base import EventStore
from gputide.models.events.item import ItemChange
from gputide.models.events.redis.binding import Binding
from gputide.models.events.redis.store import RedisStore
from gputide.models.events.redis.url import address_of, check_url
from gputide.models.events.sqlite import database
from gputide.models.events.sqlite.store import SqliteStore


def switch_to_redis(directory: Path, url: str) -> EventStore:
    """Changes nothing if the folder already uses `url`. If it is interrupted, repeat it."""
    try:
        check_url(url)
    except ValueError as error:
        raise BadDataError(f"store.url {error}") from None
    binding = Binding(directory)
    store = RedisStore(directory, url)
    try:
        _refuse_to_leave_data_behind(binding, store, url)
        if database.exists(directory):
            _carry_over(directory, store)
        if binding.url() != url:
            binding.remember_url(url)
        database.delete(directory)
    except BaseException:
        store.close()
        raise
    return store


def _refuse_to_leave_data_behind(binding: Binding, new: RedisStore, url: str) -> None:
    old_url, store_id = binding.url(), binding.store_id()
    if old_url is None or store_id is None or address_of(old_url) == address_of(url):
        return
    if new.store_id() != store_id:
        raise BadDataError(
            f"store.url is {address_of(url)}, but this site's live events and catalogue are in "
            f"{address_of(old_url)}; set it back, or copy that server's data to the new one. "
            f"To go on without them, delete {binding.id_file}."
        )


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
            with committed_imports(target):  # which builds the tails that the target lacks
                pass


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
