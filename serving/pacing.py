"""Holds a simulated device to its configured capacity. No other code slows anything on purpose."""

import time
from collections.abc import Callable

# A real device scores a few requests at once as fast as one, so a short burst passes undelayed.
BURST_S = 0.25


class Pacer:
    """A token bucket that may go into debt."""

    def __init__(self, rps: float, clock: Callable[[], float] = time.monotonic) -> None:
        self.rps = rps
        self._clock = clock
        self._burst_s = max(BURST_S, 1 / rps)
        self._busy_until = clock()

    def delay_s(self, requests: int) -> float:
        """Books the requests, and returns how long they must wait."""
        now = self._clock()
        self._busy_until = max(self._busy_until, now) + requests / self.rps
        return max(0.0, self._busy_until - now - self._burst_s)
