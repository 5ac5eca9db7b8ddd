"""The pool as `simulate` models it: each part of a move takes a fixed time."""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass

from gputide.lending.snapshot import Stage


@dataclass(frozen=True)
class SiteModel:
    """The defaults are a real chassis's times, and Ray's as measured on a simulated site."""

    gpus: int = 8
    gpu_rps: float = 2000
    cpu_rps: float = 1000
    # Detach and attach. The chassis moves one GPU at a time.
    move_s: float = 20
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


class ModelPool:
    """GPU 0 is the training host's own, and needs no move."""

    def __init__(self, site: SiteModel) -> None:
        self._site = site
        self.stages: list[Stage] = ["serving"] * site.gpus
        self.moves = 0
        self._arrivals: dict[int, float] = {}
        self._chassis_free_s = 0.0
        self._starts_free_s = [0.0] * site.parallel_starts

    @property
    def next_arrival_s(self) -> float | None:
        return min(self._arrivals.values(), default=None)

    def at(self, *stages: Stage) -> list[int]:
        return [gpu for gpu, stage in enumerate(self.stages) if stage in stages]

    def advance(self, now_s: float) -> None:
        for gpu in [gpu for gpu, due_s in self._arrivals.items() if due_s <= now_s]:
            del self._arrivals[gpu]
            self.stages[gpu] = "lent" if self.stages[gpu] == "leaving" else "serving"

    def try_without(self, gpus: Iterable[int]) -> None:
        for gpu in gpus:
            self.stages[gpu] = "trial"

    def lend(self, gpus: Iterable[int], now_s: float) -> None:
        for gpu in gpus:
            self.stages[gpu] = "leaving"
            self._arrivals[gpu] = self._move(gpu, now_s + self._site.drain_s)

    def recall(self, gpus: Iterable[int], now_s: float, job_stopped_s: float) -> float:
        """Returns when the last of them will serve. One that is leaving first gets there."""
        home_s = now_s
        for gpu in gpus:
            if self.stages[gpu] == "trial":
                self.stages[gpu] = "serving"
                continue
            attached_s = self._move(gpu, self._arrivals.get(gpu, job_stopped_s))
            warm_s = max(attached_s, heapq.heappop(self._starts_free_s)) + self._site.start_s
            heapq.heappush(self._starts_free_s, warm_s)
            self.stages[gpu], self._arrivals[gpu] = "returning", warm_s
            home_s = max(home_s, warm_s)
        return home_s

    def _move(self, gpu: int, ready_s: float) -> float:
        self.moves += 1
        if gpu == 0:
            return ready_s
        self._chassis_free_s = max(self._chassis_free_s, ready_s) + self._site.move_s
        return self._chassis_free_s
