"""One training run, from a folder of events to a verdict on its model."""

import uuid
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from gputide.models.errors import ModelsError
from gputide.models.model_info import ModelFacts, ModelInfo
from gputide.models.network.next_item import NetworkShape, NextItemNetwork
from gputide.models.recommender import Recommender
from gputide.models.records import NewerFormatError, write_atomically
from gputide.models.registry import Registry
from gputide.models.settings import TrainingSettings
from gputide.models.trained_model import TrainedModel
from gputide.models.training.evaluation import evaluate
from gputide.models.training.event_log import EventLog, read_event_log
from gputide.models.training.holdout import HeldOutOrder, hold_out
from gputide.models.training.outcome import Outcome, read_outcome, write_outcome
from gputide.models.training.popularity import Popularity
from gputide.models.training.promotion import decide_promotion
from gputide.models.training.ranks import Ranks
from gputide.models.training.samples import Samples
from gputide.models.training.trainer import Trainer


def train_model(
    data_dir: Path,
    run_dir: Path,
    registry: Registry,
    settings: TrainingSettings,
    *,
    device: str = "cpu",
    should_stop: Callable[[], bool] = lambda: False,
) -> Outcome | None:
    """Call it alone, or on every rank of a torch.distributed group that shares `run_dir`.

    Rank 0 returns the outcome, unless the run was told to stop. Every rank asks `should_stop`
    once before each step. A later call goes on from `run_dir`, with any number of ranks.
    """
    ranks = Ranks.current()
    if finished := read_outcome(run_dir):
        return finished if ranks.leads else None

    log = read_event_log(data_dir / "events.parquet", settings.seed)
    training_log, held_out = hold_out(log, settings.seed)
    popularity = Popularity(training_log)
    torch.manual_seed(settings.seed)
    network = NextItemNetwork(NetworkShape(items=len(log.item_ids)))
    samples = Samples(training_log, popularity, network.shape.history_length)
    ranks.say(
        f"Training on {len(training_log):,} {'synthetic ' if log.synthetic else ''}events and "
        f"{len(log.item_ids):,} items; ranks: {ranks.count}, held-out shoppers: {len(held_out)}"
    )

    run_dir.mkdir(parents=True, exist_ok=True)
    trainer = Trainer(network, samples, settings, run_dir, ranks, torch.device(device))
    if not trainer.run(should_stop) or not ranks.leads:
        return None

    model = TrainedModel(network, log.item_ids, popularity.latest(), int(log.times_us.max()))
    facts = _examine(model, log, held_out, _run_id(run_dir), device)
    outcome = _promote_if_fit(registry, registry.add(facts, model.to_files()))
    write_outcome(run_dir, outcome)
    return outcome


def _run_id(run_dir: Path) -> str:
    """Outlives a crash, so that a run killed just after adding its model adds no second one."""
    path = run_dir / "run-id"
    if not path.exists():
        write_atomically(path, uuid.uuid4().hex.encode())
    return path.read_text()


def _examine(
    model: TrainedModel, log: EventLog, held_out: Sequence[HeldOutOrder], run_id: str, device: str
) -> ModelFacts:
    finite = model.is_finite()
    recommender = Recommender(model, "candidate", device)
    return ModelFacts(
        run_id=run_id,
        synthetic=log.synthetic,
        events=len(log),
        items=len(log.item_ids),
        finite=finite,
        held_out=evaluate(recommender, held_out) if finite and held_out else None,
    )


def _promote_if_fit(registry: Registry, candidate: ModelInfo) -> Outcome:
    verdict = decide_promotion(candidate, _rival(registry))
    if verdict.promote:
        registry.promote(candidate.version, verdict.reason)
    else:
        registry.reject(candidate.version, verdict.reason)
    return Outcome(
        version=candidate.version,
        promoted=verdict.promote,
        reason=verdict.reason,
        events=candidate.events,
        synthetic=candidate.synthetic,
        held_out=candidate.held_out,
    )


def _rival(registry: Registry) -> ModelInfo | None:
    """The live model, unless its record is damaged: training again must be a way out of that."""
    try:
        version = registry.live_version()
        return registry.info(version) if version else None
    except NewerFormatError:
        raise
    except ModelsError:
        return None
