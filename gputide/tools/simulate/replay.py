"""The modelled GPUs, and the loop that plays a load through a policy on them, tick by tick.

The policy hears of a tick only once it is over.
"""

import heapq
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from gputide.lending.recall_times import STARTS_PER_HOST
from gputide.lending.snapshot import GpuState
from gputide.lending.traffic import RATE_WINDOW_S
from gputide.tools.simulate.site import SiteModel
from gputide.traces.trace import Trace

_LONGEST_TICK_S = 10
_MOST_TICKS = 10_000_000
# While nothing is under way, a policy is asked less often, which keeps long traces quick.
_LOOKS_APART = 6
_LONGEST_PAUSE_S = 150


class ModelPool:
    """The modelled GPUs. Each part of a move takes a fixed time.

    In a chassis, GPU 0 is the training host's own, and needs no move.
    """

    def __init__(self, site: SiteModel) -> None:
        self._site = site
        self.states: list[GpuState] = ["serving"] * site.gpus
        self.moves = 0
        self._arrivals: dict[int, float] = {}
        self._chassis_free_s = 0.0
        self._starts_free_s = _start_queues(site)

    @property
    def next_arrival_s(self) -> float | None:
        return min(self._arrivals.values(), default=None)

    def at(self, *states: GpuState) -> list[int]:
        return [gpu for gpu, state in enumerate(self.states) if state in states]

    def advance(self, now_s: float) -> None:
        for gpu in [gpu for gpu, due_s in self._arrivals.items() if due_s <= now_s]:
            del self._arrivals[gpu]
            self.states[gpu] = "lent" if self.states[gpu] == "leaving" else "serving"

    def try_without(self, gpus: Iterable[int]) -> None:
        for gpu in gpus:
            self.states[gpu] = "trial"

    def lend(self, gpus: Iterable[int], now_s: float) -> None:
        for gpu in gpus:
            self.states[gpu] = "leaving"
            self._arrivals[gpu] = self._move(gpu, now_s + self._site.drain_s)

    def recall(self, gpus: Iterable[int], now_s: float, job_stopped_s: float) -> float:
        """Recalls the GPUs, and returns when the last of them will serve.

        A GPU that is still on its way to the training host first arrives there.
        """
        home_s = now_s
        for gpu in gpus:
            if self.states[gpu] == "trial":
                self.states[gpu] = "serving"
                continue
            attached_s = self._move(gpu, self._arrivals.get(gpu, job_stopped_s))
            free_s = self._starts_free_s[gpu]
            warm_s = max(attached_s, free_s[0]) + self._site.start_s
            heapq.heapreplace(free_s, warm_s)
            self.states[gpu], self._arrivals[gpu] = "returning", warm_s
            home_s = max(home_s, warm_s)
        return home_s

    def _move(self, gpu: int, ready_s: float) -> float:
        self.moves += 1
        if gpu < self._site.unmoved:
            return ready_s
        self._chassis_free_s = max(self._chassis_free_s, ready_s) + self._site.move_s
        return self._chassis_free_s


def _start_queues(site: SiteModel) -> list[list[float]]:
    """For each GPU, a heap of the times from which its ranker could start. GPUs share these.

    Each host of fixed GPUs has its own, unless the site was found to start fewer in all, as
    simulated hosts on one machine do.
    """
    if site.chassis or site.parallel_starts < site.starts_on_all_hosts:
        return [[0.0] * site.parallel_starts] * site.gpus
    by_host = [[0.0] * STARTS_PER_HOST for _ in range(site.hosts)]
    return [by_host[site.host_of(gpu)] for gpu in range(site.gpus)]


@dataclass(frozen=True)
class Load:
    """A trace cut into ticks, in requests a second."""

    start_s: float
    tick_s: float
    step_ticks: int
    # How soon a policy can react. Like the tick, it depends on nothing that lies in the future.
    look_s: float
    rps: NDArray[np.float64]

    @classmethod
    def of(cls, trace: Trace, site: SiteModel, peak_load: float) -> "Load":
        part_s = site.move_s if site.chassis else site.start_s
        look_s = min(_LONGEST_TICK_S, max(1, part_s // 2, trace.duration_s // _MOST_TICKS))
        per_step = math.ceil(trace.step_s / look_s)
        rps = np.array(trace.counts) * (peak_load * site.gpus * site.gpu_rps / max(trace.counts))
        return cls(trace.start_s, trace.step_s / per_step, per_step, look_s, rps.repeat(per_step))


@dataclass(frozen=True)
class PoolHistory:
    """What the pool did in each tick."""

    serving: NDArray[np.int64]
    lent: NDArray[np.int64]
    # The lent GPUs on which the job was at work, and not stopping or starting.
    working: NDArray[np.int64]
    moves: int


class Policy(Protocol):
    def observe(self, now_s: float, seconds: float, requests: float, missed: float) -> None: ...

    def act(self, pool: ModelPool, now_s: float) -> bool:
        """Returns whether it wants to be asked again as soon as can be."""

    def working_gpus(self, now_s: float) -> tuple[int, float]:
        """On how many GPUs the job works, from when."""


def replay(load: Load, site: SiteModel, policy: Policy) -> PoolHistory:
    ticks, tick_s = len(load.rps), load.tick_s
    serving, lent, working = (np.zeros(ticks, np.int64) for _ in range(3))
    rates: list[float] = load.rps.tolist()
    pool, tick, eager = ModelPool(site), 0, True
    while tick < ticks:
        now_s = load.start_s + tick * tick_s
        end = min(
            ticks, tick + math.ceil(load.look_s / tick_s) if eager else _next_look(load, tick)
        )
        if (arrival_s := pool.next_arrival_s) is not None:
            end = min(end, tick + max(1, math.ceil((arrival_s - now_s) / tick_s)))
        serving[tick:end] = in_service = pool.states.count("serving")
        lent[tick:end] = pool.states.count("lent")
        gpus, from_s = policy.working_gpus(now_s)
        working[tick + max(0, math.ceil((from_s - now_s) / tick_s)) : end] = gpus

        capacity = site.cpu_rps + in_service * site.gpu_rps
        # The newest seconds are told apart, as earlier ones must not blur the present rate.
        newest = max(tick, end - math.ceil(RATE_WINDOW_S / tick_s))
        for first, last in ((tick, newest), (newest, end)):
            if played := rates[first:last]:
                over = [rps - capacity for rps in played if rps > capacity]
                at_s = load.start_s + last * tick_s
                policy.observe(at_s, len(played) * tick_s, sum(played) * tick_s, sum(over) * tick_s)
        tick, now_s = end, load.start_s + end * tick_s
        pool.advance(now_s)
        eager = policy.act(pool, now_s) or bool(over)
    return PoolHistory(serving, lent, working, pool.moves)


def _next_look(load: Load, tick: int) -> int:
    """The tick at which the policy is next asked: soon after each step begins, and in between."""
    least = math.ceil(load.look_s / load.tick_s)
    if load.step_ticks <= least:
        return tick + least
    seen = math.ceil(RATE_WINDOW_S / load.tick_s) % load.step_ticks
    after_step = tick + 1 + (seen - tick - 1) % load.step_ticks
    pause = min(
        max(_LOOKS_APART * least, load.step_ticks // _LOOKS_APART), _LONGEST_PAUSE_S // load.tick_s
    )
    return min(after_step, tick + int(pause))
