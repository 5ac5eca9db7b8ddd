"""Removes one shopper from the store, the imported files and the snapshots."""

import time
from pathlib import Path

from gputide.models.errors import StoreUnavailableError
from gputide.models.events.base import EventStore
from gputide.models.events.imports import committed_imports
from gputide.models.events.parquet import newest_time_us, remove_shoppers
from gputide.models.events.shopper import session_shopper, user_shopper
from gputide.models.events.snapshot_list import existing_snapshots
from gputide.models.events.tombstones import Tombstones


def erase_user(store: EventStore, user_id: str) -> None:
    """Live events go last: they name the user's sessions, which a second attempt must find."""
    with committed_imports(store) as imports:
        shoppers = [user_shopper(user_id), *map(session_shopper, store.sessions_of(user_id))]
        _erase_from_files(store.directory, imports, shoppers)
        store.forget(user_id, shoppers)


def erase_session(store: EventStore, session_id: str) -> None:
    with committed_imports(store) as imports:
        _erase_from_files(store.directory, imports, [session_shopper(session_id)])
        store.forget_session(session_id)


def _erase_from_files(directory: Path, imports: list[Path], shoppers: list[str]) -> None:
    newest_us = {
        file: time_us for file in imports if (time_us := newest_time_us(file, shoppers)) is not None
    }
    # An export's local times, read as UTC, can lie ahead of the clock.
    until_us = max([time.time_ns() // 1000, *newest_us.values()])
    Tombstones(directory).add(shoppers, until_us)
    for file in newest_us:
        remove_shoppers(file, shoppers)
    for snapshot in existing_snapshots(directory):
        _erase_from_snapshot(snapshot, shoppers)


def _erase_from_snapshot(snapshot: Path, shoppers: list[str]) -> None:
    try:
        if newest_time_us(snapshot, shoppers) is not None:
            remove_shoppers(snapshot, shoppers)
    except StoreUnavailableError as error:
        if snapshot.exists():  # or else its job has just ended, and deleted it
            raise StoreUnavailableError(
                f"cannot erase from the snapshot {snapshot} ({error.__cause__ or error}); "
                "delete the file and erase again."
            ) from error
