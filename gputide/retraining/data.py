"""Chooses the events that a job is given."""

from pathlib import Path

from gputide.models.events.store import open_store
from gputide.state import StateFolder

# A few trial clicks must not replace the synthetic shop's model with one that knows three items.
_EVENTS_FOR_A_FIRST_MODEL = 100


def export_events(state: StateFolder, folder: Path, *, for_model: bool) -> bool:
    """Returns whether they are the synthetic shop's. For a model, a large log is also sharded."""
    # Imported here so that commands which only list jobs do not load DuckDB.
    from gputide.models.events.snapshot import write_snapshot
    from gputide.models.training.sharding import write_shards

    least, write_first = (_EVENTS_FOR_A_FIRST_MODEL, write_shards) if for_model else (1, None)
    with open_store(state.events) as store:
        snapshot = write_snapshot(store, folder, min_own_events=least, write_first=write_first)
    return snapshot.synthetic
