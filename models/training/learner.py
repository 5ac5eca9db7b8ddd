"""From a log to a model: the network's training, then the mixers, then the counts."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch

from gputide.models.encoder import Vocabulary
from gputide.models.network.counts import ShopCounts
from gputide.models.network.next_order import NetworkShape, NextOrderNetwork
from gputide.models.network.scorer import Scorer
from gputide.models.settings import TrainingSettings
from gputide.models.shop_days import ShopDays
from gputide.models.trained_model import TrainedModel
from gputide.models.training.event_log import EventLog
from gputide.models.training.holdout import practice_orders
from gputide.models.training.mixing import fit_mixer
from gputide.models.training.neighbours import count_neighbours
from gputide.models.training.popularity import latest_counts
from gputide.models.training.questions import cart_questions, shopper_questions
from gputide.models.training.ranks import Ranks
from gputide.models.training.samples import Samples
from gputide.models.training.schedule import Schedule
from gputide.models.training.trainer import Trainer


def learn(
    log: EventLog,
    settings: TrainingSettings,
    run_dir: Path,
    ranks: Ranks,
    device: torch.device,
    should_stop: Callable[[], bool],
) -> TrainedModel | None:
    """Rank 0 returns the model, unless the run was told to stop."""
    practice = practice_orders(log, settings.seed)
    rehearsal_log = log.without(practice)
    shape = NetworkShape(items=len(log.item_ids))
    rehearsal, everything = (
        Samples(part, shape.context, settings.batch_size) for part in (rehearsal_log, log)
    )
    torch.manual_seed(settings.seed)
    schedule = Schedule(rehearsal, everything, settings)
    trainer = Trainer(NextOrderNetwork(shape), schedule, settings, run_dir, ranks, device)
    if not trainer.run(should_stop) or not ranks.leads:
        return None

    ranks.say(f"Weighing the network against the counts, on {len(practice):,} recent orders")
    torch.manual_seed(settings.seed)
    scorer = Scorer(trainer.rehearsed, count_shop(rehearsal_log, settings.seed), device)
    shopper_mixer = fit_mixer(scorer, log, shopper_questions(log, practice))
    cart_mixer = fit_mixer(scorer, log, cart_questions(log, practice, settings.seed))
    counts = count_shop(log, settings.seed)
    return TrainedModel(vocabulary_of(log), counts, trainer.average, shopper_mixer, cart_mixer)


def brought_up_to_date(model: TrainedModel, log: EventLog) -> TrainedModel:
    """The same weights and ties, with the popularity and the dates of a fuller log."""
    counts = model.counts._replace(items=latest_counts(log))
    return replace(model, vocabulary=vocabulary_of(log), counts=counts)


def count_shop(log: EventLog, seed: int) -> ShopCounts:
    return ShopCounts(latest_counts(log), *count_neighbours(log, seed))


def vocabulary_of(log: EventLog) -> Vocabulary:
    dates = ShopDays.of(log.times_us).dates.tolist()
    return Vocabulary(log.item_ids, log.kind_of_type, dates, int(log.times_us.max()))
