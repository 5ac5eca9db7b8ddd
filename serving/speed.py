"""How fast a device is: measured for each model, and corrected by the batches that it scores."""

import time
from collections.abc import Callable
from typing import NamedTuple

MAX_BATCH = 64

_LEARNING_RATE = 0.05
# A batch of this size says as much about the time for each query as about the fixed time.
_TELLING_BATCH = 16
_LEAST_S = 1e-6
# A batch may take this share of the SLO's threshold. If it then holds few queries, bursts miss it.
_BATCH_SHARE = 0.2
_SMALL_BURST = 8

_REQUESTS_PER_READING = 100
_BUSY = 0.5


class Speed(NamedTuple):
    """A batch takes a fixed time, and some more for each query."""

    fixed_s: float
    each_s: float
    paced_rps: float | None = None

    @classmethod
    def fitting(cls, one_s: float, full_s: float, paced_rps: float | None) -> "Speed":
        each_s = max(_LEAST_S, (full_s - one_s) / (MAX_BATCH - 1))
        return cls(max(_LEAST_S, one_s - each_s), each_s, paced_rps)

    def batch_s(self, size: int) -> float:
        return self.fixed_s + size * self.each_s

    def batch_size(self, within_s: float) -> int:
        size = min(MAX_BATCH, int((within_s - self.fixed_s) / self.each_s))
        return max(1, min(size, int(self.paced_rps * within_s)) if self.paced_rps else size)

    def capacity_rps(self, within_s: float) -> float:
        """With batches no longer than `within_s`, since longer ones would miss the SLO."""
        size = self._replace(paced_rps=None).batch_size(within_s)
        rps = size / self.batch_s(size)
        return min(rps, self.paced_rps or rps)

    @property
    def small_burst_s(self) -> float:
        return self.batch_s(_SMALL_BURST)

    def can_hold(self, threshold_s: float) -> bool:
        return self.small_burst_s <= _BATCH_SHARE * threshold_s

    def corrected(self, size: int, took_s: float) -> "Speed":
        """One step of normalised least mean squares. A lone stall moves it only a little."""
        if self.paced_rps:  # Its waits would pass for slowness.
            return self
        weight, expected_s = size / _TELLING_BATCH, self.batch_s(size)
        if took_s < expected_s / 2:
            # It was measured at a bad moment, and small batches alone could not show which part.
            fixed_s, each_s = (
                self.fixed_s * (1 - _LEARNING_RATE),
                self.each_s * (1 - _LEARNING_RATE),
            )
            return Speed(max(_LEAST_S, fixed_s), max(_LEAST_S, each_s))
        step_s = _LEARNING_RATE * min(took_s - expected_s, 2 * expected_s) / (1 + weight**2)
        return Speed(
            max(_LEAST_S, self.fixed_s + step_s),
            max(_LEAST_S, self.each_s + step_s * weight / _TELLING_BATCH),
        )


class GatewaySpeed:
    """The rate that would fill the gateway's event loop, from the CPU time that its thread uses.

    Light traffic batches badly and carries the loop's chores, so it gives only a lower bound.
    """

    def __init__(
        self,
        clock: Callable[[], float] = time.monotonic,
        thread_time: Callable[[], float] = time.thread_time,
    ) -> None:
        self.rps: float | None = None
        self._clock = clock
        self._thread_time = thread_time
        self._version = ""
        self._since = (0, 0.0, 0.0)

    def read(self, version: str, answered: int) -> float | None:
        """Call it regularly, on the loop's thread."""
        now = (answered, self._clock(), self._thread_time())
        requests, seconds, cpu_s = (new - old for new, old in zip(now, self._since, strict=True))
        if version != self._version:
            self._version, self.rps = version, None
        elif requests >= _REQUESTS_PER_READING:
            rps = requests / max(cpu_s, _LEAST_S)
            self.rps = rps if cpu_s > _BUSY * seconds else max(rps, self.rps or 0)
        elif requests:
            return self.rps
        self._since = now
        return self.rps
