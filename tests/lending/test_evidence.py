"""From the gateways' running counts to evidence, and from devices' rates to latency."""

from random import Random

import pytest

from gputide.lending.capacity import Capacity
from gputide.lending.traffic import TrafficLog, Window
from gputide.serving.control import Counts
from gputide.serving.settings import SloSettings


def log_of(seconds):
    log = TrafficLog(keep_s=20, calm_s=10, max_gap_s=5)
    for t in range(seconds + 1):
        log.record(t, [Counts("a", 10 * t, 0, 9 * t, t), Counts("b", t, t, t)])
    return log


def test_the_counts_of_all_gateways_add_up():
    assert log_of(10).last(4) == Window(4, arrivals=44, shoppers=4, good=40, missed=4)


def test_old_counts_are_forgotten():
    assert 20 <= log_of(1000).covered_s <= 30


@pytest.mark.parametrize(
    ("now_s", "second"),
    [
        (11, Counts("restarted", 10, 10, 10)),
        (11, Counts("b", 2, 2, 2)),
        (16, Counts("b", 10, 10, 10)),
    ],
)
def test_evidence_begins_anew_after_a_restart_a_fall_or_a_gap(now_s, second):
    log = log_of(10)
    assert log.record(now_s, [Counts("a", 100, 0, 90, 10), second]) is None
    assert log.covered_s == 0

    log.record(now_s + 1, [Counts("a", 103, 0, 93, 10), second])
    assert log.last(60) == Window(1, arrivals=3, good=3)


@pytest.mark.parametrize("most_rps", [60, 150])
def test_the_predicted_rate_holds_the_slo_in_a_simulated_queue_and_more_does_not(most_rps):
    slo, service_s = SloSettings(threshold_ms=100), 1 / most_rps

    def attainment(rps):
        rng, wait_s, good = Random(0), 0.0, 0
        for _ in range(100_000):
            wait_s = max(0.0, wait_s + service_s - rng.expovariate(rps))
            good += wait_s + service_s <= 0.1
        return good / 100_000

    capacity = Capacity(most_rps, lone_s=service_s)
    holds = capacity.holds_rps(0, slo)
    assert capacity.latency_s(holds, 0, slo) == pytest.approx(0.1, rel=0.01)
    assert capacity.latency_s(holds / 2, 0, slo) < 0.07
    # The bound is nearly exact, so the sample's own error needs a little room.
    assert attainment(holds) >= 0.988 > attainment((holds + most_rps) / 2)
