"""One training run, from a folder of events to a verdict on its model."""

import uuid
from collections.abc import Callable
from pathlib import Path

import torch

from gputide.models.model_info import ModelFacts
from gputide.models.recommender import Recommender
from gputide.models.records import write_atomically
from gputide.models.registry import Registry
from gputide.models.settings import TrainingSettings
from gputide.models.training.contest import contest
from gputide.models.training.event_log import read_event_log
from gputide.models.training.exam import TRANSCRIPT, TRANSCRIPT_FILE, Exam
from gputide.models.training.holdout import exam_orders
from gputide.models.training.learner import brought_up_to_date, learn
from gputide.models.training.outcome import Outcome, read_outcome, write_outcome
from gputide.models.training.ranks import Ranks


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

    log = read_event_log(data_dir / "events.parquet")
    held_out = exam_orders(log)
    training_log = log.without(held_out)
    ranks.say(
        f"Training on {len(training_log):,} {'synthetic ' if log.synthetic else ''}events and "
        f"{len(log.item_ids):,} items; ranks: {ranks.count}, held-out shoppers: {len(held_out)}"
    )
    run_dir.mkdir(parents=True, exist_ok=True)
    model = learn(training_log, settings, run_dir, ranks, torch.device(device), should_stop)
    if model is None:
        return None

    exam, finite = Exam(Recommender(model, "candidate", device), log, held_out), model.is_finite()
    facts = ModelFacts(
        run_id=_run_id(run_dir),
        synthetic=log.synthetic,
        events=log.rows_read,
        items=len(log.item_ids),
        finite=finite,
        held_out=exam.scores() if finite else None,
    )
    files = brought_up_to_date(model, log).to_files()
    info = registry.add(facts, files | {TRANSCRIPT_FILE: TRANSCRIPT.dump_json(exam.transcript)})
    promoted, reason = contest(registry, info, exam, device)
    outcome = Outcome(info.version, promoted, reason, info.events, info.synthetic, info.held_out)
    write_outcome(run_dir, outcome)
    return outcome


def _run_id(run_dir: Path) -> str:
    """Outlives a crash, so that a run killed just after adding its model adds no second one."""
    path = run_dir / "run-id"
    if not path.exists():
        write_atomically(path, uuid.uuid4().hex.encode())
    return path.read_text()
