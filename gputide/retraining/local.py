"""Training in this process, with no site."""

import tempfile
from pathlib import Path

from gputide.models.custom.finding import find_code
from gputide.models.events.archive import add_events
from gputide.models.events.snapshot import has_imported_events
from gputide.models.events.store import open_store
from gputide.models.events.synthetic import synthetic_events
from gputide.models.recommender import best_device
from gputide.models.registry import Registry
from gputide.models.settings import TrainingSettings
from gputide.models.training.outcome import Outcome
from gputide.models.training.run import train_model
from gputide.retraining.data import export_events
from gputide.state import StateFolder


def train_locally(
    state: StateFolder, settings: TrainingSettings, model_class: str | None = None
) -> Outcome:
    """Trains on the stored events, or on the synthetic shop's if there are none."""
    code = find_code(model_class) if model_class else None
    with open_store(state.events) as store:
        if not has_imported_events(store):
            add_events(store, synthetic_events())
    with tempfile.TemporaryDirectory(prefix="training-", dir=state.root) as scratch:
        data, run = Path(scratch, "data"), Path(scratch, "run")
        export_events(state, data, for_model=True)
        outcome = train_model(
            data, run, Registry(state.models), settings, code=code, device=best_device()
        )
    assert outcome is not None
    return outcome
