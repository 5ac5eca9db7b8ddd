"""Traffic as a table of stages, and the arrival times that follow from it."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from random import Random

from gputide.loadtest.errors import LoadTestError

_SHORTEST_REPLAY_STAGE_S = 0.25


@dataclass(frozen=True)
class Stage:
    """A stretch of time over which the rate changes linearly."""

    name: str
    duration_s: float
    start_rps: float
    end_rps: float

    def __post_init__(self) -> None:
        _check_duration(self.duration_s)
        for rate in (self.start_rps, self.end_rps):
            if not 0 <= rate < math.inf:
                raise LoadTestError(
                    f"The rate is {rate:g}; give 0 or more requests a second, as a finite number."
                )

    def rate_at(self, elapsed_s: float) -> float:
        return self.start_rps + (self.end_rps - self.start_rps) * elapsed_s / self.duration_s


def constant(rate: float, duration_s: float) -> list[Stage]:
    return [Stage("constant", duration_s, rate, rate)]


def ramp(peak_rps: float, quiet_rps: float, duration_s: float) -> list[Stage]:
    return [Stage("ramp", duration_s, quiet_rps, peak_rps)]


def spike(peak_rps: float, quiet_rps: float, duration_s: float) -> list[Stage]:
    _check_duration(duration_s)
    return [
        Stage("before", 0.4 * duration_s, quiet_rps, quiet_rps),
        Stage("spike", 0.2 * duration_s, peak_rps, peak_rps),
        Stage("after", 0.4 * duration_s, quiet_rps, quiet_rps),
    ]


def shop_day(peak_rps: float, night_rps: float, duration_s: float) -> list[Stage]:
    """A day that ends at the rate it began with, so that days can follow one another."""
    _check_duration(duration_s)
    return [
        Stage("morning", 0.20 * duration_s, night_rps, peak_rps),
        Stage("peak", 0.25 * duration_s, peak_rps, peak_rps),
        Stage("evening", 0.20 * duration_s, peak_rps, night_rps),
        Stage("night", 0.35 * duration_s, night_rps, night_rps),
    ]


def replay(counts: Sequence[float], peak_rps: float, duration_s: float) -> list[Stage]:
    """Counts of even steps, fitted into the time. Steps too brief to be felt are averaged."""
    _check_duration(duration_s)
    stages = min(len(counts), math.ceil(duration_s / _SHORTEST_REPLAY_STAGE_S))
    spans = list(pairwise(index * len(counts) // stages for index in range(stages + 1)))
    means = [sum(counts[start:end]) / (end - start) for start, end in spans]
    scale, step_s = peak_rps / max(means), duration_s / len(counts)
    return [
        Stage("trace", (end - start) * step_s, mean * scale, mean * scale)
        for (start, end), mean in zip(spans, means, strict=True)
    ]


def arrivals(stages: Iterable[Stage], rng: Random) -> Iterator[float]:
    """Poisson arrivals, in seconds from the start of the first stage."""
    stage_start_s = 0.0
    for stage in stages:
        for elapsed_s in _arrivals_within(stage, rng):
            yield stage_start_s + elapsed_s
        stage_start_s += stage.duration_s


def _arrivals_within(stage: Stage, rng: Random) -> Iterator[float]:
    # Thinning: draw at the stage's top rate, and keep each in proportion to the rate at its time.
    # Drawing each gap at the present rate instead would skip the start of a ramp from zero.
    top_rps = max(stage.start_rps, stage.end_rps)
    if top_rps == 0:
        return
    elapsed_s = 0.0
    while (elapsed_s := elapsed_s + rng.expovariate(top_rps)) < stage.duration_s:
        if rng.random() * top_rps < stage.rate_at(elapsed_s):
            yield elapsed_s


def _check_duration(duration_s: float) -> None:
    if not 0 < duration_s < math.inf:
        raise LoadTestError(
            f"The duration is {duration_s:g}; give more than 0 seconds, as a finite number."
        )
