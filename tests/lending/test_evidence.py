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
    ("now_s", "first", "second"),
    [
        (11, Counts("restarted", 10, 10, 10), Counts("b", 2, 2, 2)),
        (16, Counts("a", 100, 0, 90, 10), Counts("b", 10, 10, 10)),
    ],
)
def test_evidence_begins_anew_if_no_gateway_runs_on_unbroken(now_s, first, second):
    log = log_of(10)
    assert log.record(now_s, [first, second]) is None
    assert log.covered_s == 0

    later = Counts(first.run, first.arrivals + 3, first.shoppers, first.good + 3, first.missed)
    log.record(now_s + 1, [later, second])
    assert log.last(60) == Window(1, arrivals=3, good=3)


@pytest.mark.parametrize("run", ["b", "restarted"])
def test_a_gateway_that_comes_back_resets_nothing_and_makes_no_count_jump(run):
    log = TrafficLog(keep_s=200, calm_s=100, max_gap_s=5)
    for t in range(90):
        # While it is cut off, it misses 500 answers.
        other = Counts("b" if t < 20 else run, 30 * t, 30 * t, 30 * t, 500 * (t > 20))
        log.record(t, [Counts("a", 10 * t, 10 * t, 10 * t), None if 20 <= t < 70 else other])
        if t > 5:
            assert 33 <= log.rps <= 47
    assert (log.covered_s, log.last(89).missed) == (89, 0)
    assert log.last(89).rps == pytest.approx(40, abs=0.5)
    assert log.last(10).assumed == 0


@pytest.mark.parametrize(("later_rps", "assumed_rps"), [(10, 30), (1, 3), (100, 100)])
def test_a_silent_gateways_load_falls_with_the_others_and_is_no_less(later_rps, assumed_rps):
    log, heard = TrafficLog(keep_s=200, calm_s=100, max_gap_s=5), 0
    for t in range(90):
        heard += 10 if t < 40 else later_rps
        log.record(t, [Counts("a", heard, heard, heard), Counts("b", 30 * t) if t < 20 else None])
    assert log.last(10).assumed == pytest.approx(10 * assumed_rps, abs=2)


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
