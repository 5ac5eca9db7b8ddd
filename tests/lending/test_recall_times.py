"""What recent recalls say of the next one."""

import pytest

from gputide.config.policy import PolicySettings
from gputide.lending.recall_times import CHASSIS_MOVE_S, MeasuredRecall, RecallEstimate, ReturnTime
from tests.lending.situations import Story, pool


def test_a_recall_without_a_move_says_nothing_of_moves():
    estimate = RecallEstimate(ReturnTime())
    estimate.learn(MeasuredRecall(gpus=1, took_s=20, stop_job_s=5, move_s=None, start_s=15))
    assert [estimate.slowest_s(gpus) for gpus in (1, 8)] == [20, 20 + 7 * CHASSIS_MOVE_S]


@pytest.mark.parametrize(
    ("way", "gpus", "most"),
    [
        pytest.param(ReturnTime(), 8, 8, id="a real chassis"),
        pytest.param(ReturnTime(), 16, 9, id="a larger one"),
        pytest.param(ReturnTime(1, 20, parallel_starts=2), 8, 8, id="the demo"),
        pytest.param(ReturnTime(1, 60, parallel_starts=2), 8, 6, id="slow starts"),
        pytest.param(ReturnTime(1, 300), 8, 1, id="one, to measure anew"),
    ],
)
def test_how_many_can_return_within_the_default_deadline(way, gpus, most):
    assert RecallEstimate(way).most_gpus(gpus, deadline_s=240) == most


def test_one_slow_recall_among_others_lengthens_the_horizon_but_shrinks_no_loan():
    estimate = RecallEstimate(ReturnTime())
    for took_s in (165, 900):
        estimate.learn(MeasuredRecall(8, took_s, stop_job_s=10, move_s=20, start_s=15))
    assert (estimate.slowest_s(8), estimate.most_gpus(8, deadline_s=240)) == (900, 8)


def test_a_loan_that_can_no_longer_return_in_time_gives_back_the_rest():
    story = Story().traffic(40, 5)
    story.lender.recall_estimate.learn(MeasuredRecall(2, 105, stop_job_s=10, move_s=80, start_s=15))
    assert story.outcome(pool("LLLL")) == ("recall", "surplus", "a")


def test_a_fault_that_every_recall_meets_counts_from_the_third():
    estimate, most = RecallEstimate(ReturnTime()), []
    for _ in range(3):
        estimate.learn(MeasuredRecall(8, 445, stop_job_s=10, move_s=60, start_s=15, met_fault=True))
        most.append(estimate.most_gpus(8, deadline_s=240))
    assert most == [8, 8, 4]


def test_a_loan_without_the_training_hosts_own_gpu_has_one_move_more():
    story = Story().traffic(40, 5)
    story.lender.recall_estimate.learn(MeasuredRecall(2, 105, stop_job_s=10, move_s=80, start_s=15))
    assert story.outcome(pool("SSSS")) == ("lend", "trial", "abc")
    assert story.outcome(pool("SSSS", kept="a")) == ("lend", "trial", "bc")

    story.decide(pool("SSSS", wants=(1, 1), kept="a"))
    assert story.lender.horizon_s > 105


def test_the_horizon_allows_for_gpus_that_are_on_their_way_home():
    story = Story().traffic(40, 5)
    story.lender.recall_estimate.learn(MeasuredRecall(4, 85, stop_job_s=10, move_s=20, start_s=15))
    story.decide(pool("RRRL", wants=(1, 1)))
    assert story.lender.horizon_s > 85


@pytest.mark.parametrize(("states", "recall_s"), [("LSSS", 25), ("LTTS", 69), ("SSSS", 91)])
def test_the_horizon_fits_the_loan_or_else_the_largest_that_may_come(states, recall_s):
    story = Story().traffic(40, 5)
    story.lender.recall_estimate.learn(
        MeasuredRecall(1, 25, stop_job_s=10, move_s=None, start_s=15)
    )
    story.decide(pool(states))
    assert story.lender.horizon_s == 1.25 * recall_s


def test_the_slowest_move_of_a_recall_is_not_taken_for_each_of_its_moves():
    estimate = RecallEstimate(ReturnTime())
    estimate.learn(MeasuredRecall(8, 30 + 7 * 22 + 15, 30, move_s=48, start_s=15, moves=7))
    assert estimate.most_gpus(8, deadline_s=240) == 8
    assert estimate.grace_s(8, deadline_s=240) >= 30


def test_a_real_chassis_lends_eight_and_leaves_a_job_its_whole_time_to_stop():
    policy, estimate = PolicySettings(), RecallEstimate(ReturnTime())
    assert estimate.most_gpus(8, policy.recall_deadline_s) == 8
    assert estimate.grace_s(8, policy.recall_deadline_s) >= policy.job_stop_s


def test_gpus_that_had_not_left_yet_do_not_make_moves_seem_quick():
    estimate = RecallEstimate(ReturnTime())
    estimate.learn(MeasuredRecall(8, 2 * 26 + 15, stop_job_s=0, move_s=26, start_s=15, moves=2))
    assert estimate.most_gpus(16, deadline_s=240) == 8
