"""The model of a site, and the loop that plays a load through a policy on it, tick by tick.

The policy hears of a tick only once it is over.
"""

import dataclasses
import heapq
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from gputide.config.schema import SimSettings
from gputide.lending.recall_times import CHASSIS_MOVE_S
from gputide.lending.snapshot import GpuState
from gputide.lending.traffic import RATE_WINDOW_S
from gputide.traces.trace import Trace

_LONGEST_TICK_S = 10
_MOST_TICKS = 10_000_000
# While nothing is under way, a policy is asked less often, which keeps long traces quick.
_LOOKS_APART = 6
_LONGEST_PAUSE_S = 150


@dataclass(frozen=True)
class SiteModel:
    """The size, speeds and times of the modelled site.

    The defaults are a real chassis's times, and Ray's as measured on a simulated site.
    """

    gpus: int = 8
    gpu_rps: float = 2000
    cpu_rps: float = 1000
    # Detach and attach. The chassis moves one GPU at a time.
    move_s: float = CHASSIS_MOVE_S
    # From a GPU's arrival until its ranker is warm, and how many can start side by side.
    start_s: float = 15
    parallel_starts: int = 8
    # Ending a ranker; and a job, from the request until its lease has ended.
    drain_s: float = 3
    job_stop_s: float = 10
    # From the GPUs' arrival until the job works.
    job_start_s: float = 45
    lone_s: float = 0.005
    burst_s: float = 0


def model_site(
    measured: Mapping[str, float], sim: SimSettings, flags: Mapping[str, float | None]
) -> SiteModel:
    """Flags win over `sim.*` settings that were given, and those over what a site has measured."""
    figures: dict[str, Any] = dict(measured)
    if "gpu_rps" in sim.model_fields_set:
        figures |= {"gpu_rps": sim.gpu_rps, "cpu_rps": sim.gateway_rps}
    elif sim.cpu_rps:  # It is meant beside the default of sim.gpu_rps.
        figures |= {"gpu_rps": measured.get("gpu_rps", sim.gpu_rps), "cpu_rps": sim.cpu_rps}
    if "move_s" in sim.model_fields_set:
        figures["move_s"] = sim.move_s
    figures |= {name: value for name, value in flags.items() if value is not None}
    whole = {f.name: f.type is int for f in dataclasses.fields(SiteModel)}
    return SiteModel(**{n: int(v) if whole[n] else v for n, v in figures.items() if n in whole})


class ModelPool:
    """The modelled GPUs. Each part of a move takes a fixed time.

    GPU 0 is the training host's own, and needs no move.
    """

    def __init__(self, site: SiteModel) -> None:
        self._site = site
        self.states: list[GpuState] = ["serving"] * site.gpus
        self.moves = 0
        self._arrivals: dict[int, float] = {}
        self._chassis_free_s = 0.0
        self._starts_free_s = [0.0] * site.parallel_starts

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
            warm_s = max(attached_s, heapq.heappop(self._starts_free_s)) + self._site.start_s
            heapq.heappush(self._starts_free_s, warm_s)
            self.states[gpu], self._arrivals[gpu] = "returning", warm_s
            home_s = max(home_s, warm_s)
        return home_s

    def _move(self, gpu: int, ready_s: float) -> float:
        self.moves += 1
        if gpu == 0:
            return ready_s
        self._chassis_free_s = max(self._chassis_free_s, ready_s) + self._site.move_s
        return self._chassis_free_s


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
        look_s = min(_LONGEST_TICK_S, max(1, site.move_s // 2, trace.duration_s // _MOST_TICKS))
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
