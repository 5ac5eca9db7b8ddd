import math

import numpy as np
import pytest
import torch

from gputide.models.settings import TrainingSettings
from gputide.models.training.evaluation import ndcg_at_k
from gputide.models.training.holdout import hold_out
from gputide.models.training.popularity import Popularity
from gputide.models.training.samples import Samples
from gputide.models.training.schedule import Schedule
from tests.models.shops import event_log, regulars


def names(log, indices):
    return {log.item_ids[index] for index in indices if index >= 0}


def test_an_order_is_predicted_whole_from_earlier_events_only(tmp_path):
    log = event_log(
        tmp_path,
        [
            ("ana", "mug", 0),
            ("bo", "pot", 0),
            ("ana", "tea", 1, "#1"),
            ("ana", "jam", 1),
            ("ana", "bun", 2, "#1"),
            ("cy", "pot", 3, "#1"),
        ],
    )
    samples = Samples(log, Popularity(log), history_length=8)
    assert len(samples) == 1

    batch = samples.batch(np.array([0]), torch.device("cpu"))
    assert names(log, batch.histories[0]) == {"mug"}
    assert names(log, batch.targets[0].nonzero()) == {"tea", "jam", "bun"}
    assert names(log, batch.popularity[0].nonzero()) == {"mug", "pot"}


def test_the_lines_of_an_order_lose_the_sequence_of_the_file(tmp_path):
    log = event_log(tmp_path, [("ana", f"item-{n:02}", 0) for n in range(20)])
    items = [log.item_ids[item] for item in log.items]
    assert items != sorted(items)


def test_popularity_fades_by_days_with_events_not_by_the_calendar(tmp_path):
    week = [("bo", "tea", day) for day in range(1, 7)]
    log = event_log(tmp_path, [("ana", "mug", 0), *week, ("cy", "jam", 5000)])
    counts = dict(zip(log.item_ids, Popularity(log).latest().tolist(), strict=True))
    assert (counts["mug"], counts["jam"]) == pytest.approx((0.5, 1))


def test_half_of_the_returning_shoppers_lose_their_newest_events(tmp_path):
    log = event_log(tmp_path, [*regulars(shoppers=10, days=20), ("newcomer", "novelty", 19)])
    training, held_out = hold_out(log, seed=0)

    assert sorted(np.bincount(training.shoppers)) == [1] + [18] * 5 + [20] * 5
    assert "novelty" in names(log, training.items)
    assert len(held_out) == 5
    for order in held_out:
        assert len(order.history) == 18
        assert order.items == {order.history[8]}  # a regular's round takes ten days


def test_each_epoch_sees_each_sample_once():
    schedule = Schedule(10, TrainingSettings(epochs=2, batch_size=4))
    batches = [schedule.samples_at(step).tolist() for step in range(schedule.steps)]
    first, second = (np.concatenate(epoch).tolist() for epoch in (batches[:3], batches[3:]))
    assert sorted(first) == sorted(second) == list(range(10))
    assert first != second


@pytest.mark.parametrize(
    ("ranked", "truth", "expected"),
    [
        ([1, 2, 3], {1, 2}, 1),
        ([9, 1], {1}, 1 / math.log2(3)),
        (range(10), range(50), 1),
        (range(11), {10}, 0),
    ],
)
def test_ndcg(ranked, truth, expected):
    assert ndcg_at_k(ranked, frozenset(truth)) == pytest.approx(expected)
