import math
from itertools import pairwise
from random import Random
from statistics import mean, stdev

import pytest

from gputide.loadtest.errors import LoadTestError
from gputide.loadtest.shapes import Stage, arrivals, constant, ramp, replay, shop_day, spike


def test_a_day_fills_its_time_and_has_no_jump_in_rate():
    day = shop_day(peak_rps=100, night_rps=5, duration_s=60)

    assert [stage.name for stage in day] == ["morning", "peak", "evening", "night"]
    assert sum(stage.duration_s for stage in day) == pytest.approx(60)
    assert [stage.start_rps for stage in day] == [5, 100, 100, 5]
    assert [stage.end_rps for stage in day] == [100, 100, 5, 5]


def test_a_ramp_rises_and_a_spike_passes():
    assert [ramp(100, 10, 60)[0].rate_at(s) for s in (0, 30, 60)] == [10, 55, 100]
    assert [(s.duration_s, s.end_rps) for s in spike(100, 10, 60)] == [
        (24, 10),
        (12, 100),
        (24, 10),
    ]


def test_a_replay_keeps_the_trace_s_proportions():
    stages = replay([1, 0, 4], peak_rps=100, duration_s=60)
    assert [(s.duration_s, s.start_rps) for s in stages] == [(20, 25), (20, 0), (20, 100)]


def test_a_long_trace_is_averaged_and_still_reaches_the_peak():
    stages = replay([1, 3] * 500 + [2, 6] * 500, peak_rps=100, duration_s=0.5)
    assert [(s.duration_s, s.start_rps) for s in stages] == [(0.25, 50), (0.25, 100)]


def test_arrivals_are_poisson_at_the_rate_asked():
    gaps = [b - a for a, b in pairwise(arrivals(constant(100, 100), Random(1)))]

    assert mean(gaps) == pytest.approx(0.01, rel=0.05)
    assert stdev(gaps) == pytest.approx(mean(gaps), rel=0.05)  # as an exponential's is


def test_arrivals_follow_a_ramp_after_a_silence():
    times = list(arrivals([Stage("closed", 5, 0, 0), Stage("ramp", 10, 0, 1000)], Random(1)))

    assert times == sorted(times)
    assert 5 < times[0] < times[-1] < 15
    assert sum(time < 10 for time in times) == pytest.approx(1250, rel=0.1)
    assert sum(time >= 10 for time in times) == pytest.approx(3750, rel=0.1)


def test_the_seed_decides_the_arrivals():
    first, again, other = (list(arrivals(constant(10, 5), Random(seed))) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    ("rate", "duration_s", "message"),
    [
        (-1, 10, "rate is -1"),
        (math.nan, 10, "rate is nan"),
        (math.inf, 10, "rate is inf"),
        (10, 0, "duration is 0"),
        (10, -5, "duration is -5"),
    ],
)
def test_an_impossible_shape_is_refused(rate, duration_s, message):
    with pytest.raises(LoadTestError, match=message):
        constant(rate, duration_s)
    with pytest.raises(LoadTestError, match=message):
        shop_day(rate, 1, duration_s)
