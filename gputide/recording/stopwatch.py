"""Where one thread's time goes."""

import contextlib
import os
import time
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

from gputide.recording.step_files import OTHER, Spent

# In seconds: the wall clock, this thread's CPU time, its wait for a core, its process's CPU time.
Clocks = Callable[[], tuple[float, float, float, float]]


class ThreadClocks:
    """Of the thread that makes it."""

    def __init__(self) -> None:
        self._schedstat: int | None = None
        with contextlib.suppress(OSError):
            self._schedstat = os.open("/proc/thread-self/schedstat", os.O_RDONLY)
            weakref.finalize(self, os.close, self._schedstat)

    def __call__(self) -> tuple[float, float, float, float]:
        queued = 0 if self._schedstat is None else int(os.pread(self._schedstat, 64, 0).split()[1])
        return time.perf_counter(), time.thread_time(), queued / 1e9, time.process_time()


class Stopwatch:
    """Each moment goes to the innermost open phase, so that the phases add up to the whole."""

    def __init__(self, clocks: Clocks) -> None:
        self.open = [OTHER]
        self.totals: dict[str, Spent] = {}
        self._clocks = clocks
        self._last = clocks()

    def lap(self) -> float:
        """Returns the wall clock."""
        (wall, running, queued, process), now = self._last, self._clocks()
        self._last = now
        spent = self.totals.get(self.open[-1]) or self.totals.setdefault(self.open[-1], Spent())
        spent.wall_s += now[0] - wall
        spent.running_s += now[1] - running
        spent.queued_s += now[2] - queued
        spent.other_threads_s += (now[3] - process) - (now[1] - running)
        return now[0]

    def take(self) -> dict[str, Spent]:
        taken, self.totals = self.totals, {}
        return taken


class CudaTimeline:
    """CUDA calls return before their work is done, so the host's clock blames the wrong phase.

    Events in the stream show where the GPU's own time went. Nothing here waits for the GPU.
    """

    def __init__(self, new_event: Callable[[], Any]) -> None:
        self._new_event = new_event
        self._pending: deque[tuple[str, Any]] = deque()
        self._spare: list[Any] = []

    def mark(self, ended: str) -> None:
        event = self._spare.pop() if self._spare else self._new_event()
        event.record()
        self._pending.append((ended, event))

    def finished(self) -> list[tuple[str, float]]:
        """Phases that the GPU has got through since the last call, with their seconds."""
        found = []
        while len(self._pending) > 1 and self._pending[1][1].query():
            _, start = self._pending.popleft()
            name, end = self._pending[0]
            found.append((name, start.elapsed_time(end) / 1000))
            self._spare.append(start)
        return found
