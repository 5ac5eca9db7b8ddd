"""Plays a load through a policy, tick by tick. The policy hears of a tick only once it is over."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from gputide.whatif.pool import ModelPool, SiteModel
from gputide.whatif.trace import Trace

_MOST_TICKS = 125_000
_LONGEST_TICK_S = 10
# While nothing changes, a policy is asked only this often.
LONGEST_PAUSE_S = 60
_MOST_CHANGES = 25_000


@dataclass(frozen=True)
class Load:
    """A trace cut into ticks, in requests a second."""

    start_s: float
    tick_s: float
    rps: NDArray[np.float64]

    @classmethod
    def of(cls, trace: Trace, site: SiteModel, peak_load: float) -> "Load":
        wanted_s = min(_LONGEST_TICK_S, max(1, trace.duration_s / _MOST_TICKS))
        per_step = math.ceil(trace.step_s / math.ceil(wanted_s))
        rps = np.array(trace.counts) * (peak_load * site.gpus * site.gpu_rps / max(trace.counts))
        return cls(trace.start_s, trace.step_s / per_step, rps.repeat(per_step))


@dataclass(frozen=True)
class Course:
    """What the pool did in each tick."""

    serving: NDArray[np.int64]
    lent: NDArray[np.int64]
    # The lent GPUs on which the job was at work, and not stopping or starting.
    working: NDArray[np.int64]
    moves: int


class Policy(Protocol):
    def observe(self, now_s: float, seconds: float, requests: float, missed: float) -> None: ...

    def act(self, pool: ModelPool, now_s: float) -> bool:
        """Returns whether it wants to be asked again after one tick."""

    def working_gpus(self, now_s: float) -> tuple[int, float]:
        """On how many GPUs the job works, from when."""


def replay(load: Load, site: SiteModel, policy: Policy) -> Course:
    ticks, tick_s = len(load.rps), load.tick_s
    serving, lent, working = (np.zeros(ticks, np.int64) for _ in range(3))
    wake_ticks = _ticks_after_changes(load)
    rates: list[float] = load.rps.tolist()
    pool, tick, eager = ModelPool(site), 0, True
    while tick < ticks:
        now_s = load.start_s + tick * tick_s
        end = tick + 1 if eager else min(ticks, wake_ticks[tick])
        if (arrival_s := pool.next_arrival_s) is not None:
            end = min(end, tick + max(1, math.ceil((arrival_s - now_s) / tick_s)))
        serving[tick:end] = in_service = pool.stages.count("serving")
        lent[tick:end] = pool.stages.count("lent")
        gpus, from_s = policy.working_gpus(now_s)
        working[tick + max(0, math.ceil((from_s - now_s) / tick_s)) : end] = gpus

        capacity = site.cpu_rps + in_service * site.gpu_rps
        # The last tick is told apart, as the present rate must not be blurred by earlier ones.
        for first, last in ((tick, end - 1), (end - 1, end)):
            if played := rates[first:last]:
                over = [rps - capacity for rps in played if rps > capacity]
                at_s = load.start_s + last * tick_s
                policy.observe(at_s, len(played) * tick_s, sum(played) * tick_s, sum(over) * tick_s)
        tick, now_s = end, load.start_s + end * tick_s
        pool.advance(now_s)
        eager = policy.act(pool, now_s) or bool(over)
    return Course(serving, lent, working, pool.moves)


def _ticks_after_changes(load: Load) -> list[int]:
    """For each tick, when next to ask the policy: once a new rate has been seen for a while."""
    ticks = np.arange(len(load.rps))
    settle = math.ceil(5 / load.tick_s)
    changes = np.flatnonzero(np.diff(load.rps)) + 1
    # A trace that changes all the time is heard at even times, to keep the run short.
    if len(changes) > _MOST_CHANGES:
        every = min(len(ticks) // _MOST_CHANGES, int(LONGEST_PAUSE_S / load.tick_s))
        changes = ticks[:: max(1, every)]
    wakes = np.append(changes + settle, len(ticks))
    following = wakes[np.searchsorted(wakes[:-1], ticks, side="right")]
    pause = max(1, min(int(LONGEST_PAUSE_S / load.tick_s), len(ticks) // _MOST_CHANGES))
    wake_ticks: list[int] = np.minimum(following, ticks + pause).tolist()
    return wake_ticks
