"""Chooses the events that a job is given."""

from pathlib import Path

from gputide.models.events.store import open_store
from gputide.state import StateFolder

# A few trial clicks must not replace the synthetic shop's model with one that knows three items.
_EVENTS_FOR_A_FIRST_MODEL = 100


def export_events(state: StateFolder, folder: Path, *, for_model: bool) -> bool:
    """Returns whether they are the synthetic shop's."""
    # Imported here so that commands which only list jobs do not load DuckDB.
    from gputide.models.events.snapshot import write_snapshot

    with open_store(state.events) as store:
        least = _EVENTS_FOR_A_FIRST_MODEL if for_model else 1
        return write_snapshot(store, folder, min_own_events=least).synthetic
