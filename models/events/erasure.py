"""Removes one shopper from the store, the imported files and the snapshots."""

import time
from pathlib import Path
from typing import TYPE_CHECKING

from gputide.models.events.imports import committed_imports
from gputide.models.events.shopper import session_shopper, user_shopper
from gputide.models.events.snapshot_list import existing_snapshots
from gputide.models.events.tombstones import Tombstones

if TYPE_CHECKING:
    from gputide.models.events.base import EventStore


def erase_user(store: "EventStore", user_id: str) -> None:
    """Live events go last: they name the user's sessions, which a second attempt must find."""
    with committed_imports(store) as imports:
        shoppers = [user_shopper(user_id), *map(session_shopper, store.sessions_of(user_id))]
        newest_us = _newest_times([*imports, *existing_snapshots(store.directory)], shoppers)
        # An export's local times, read as UTC, can lie ahead of the clock.
        exported_us = [newest_us[file] for file in imports if file in newest_us]
        Tombstones(store.directory).add(shoppers, max([time.time_ns() // 1000, *exported_us]))
        for file in newest_us:
            _remove(shoppers, file)
        store.forget(user_id, shoppers)


def _newest_times(files: list[Path], shoppers: list[str]) -> dict[Path, int]:
    """The files that have events of the shoppers, each with the time of the newest."""
    if not files:
        return {}
    from gputide.models.events.parquet import newest_time_us

    times = {file: newest_time_us(file, shoppers) for file in files}
    return {file: time_us for file, time_us in times.items() if time_us is not None}


def _remove(shoppers: list[str], file: Path) -> None:
    from gputide.models.events.parquet import remove_shoppers

    remove_shoppers(file, shoppers)
