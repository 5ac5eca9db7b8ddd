"""Bursts that keep coming back. Each is over before a recall is, so only staying ready helps."""

import math

# Load of this many times its forecast is a burst.
_SURPRISE = 2
_WAITED_INTERVALS = 2


class Bursts:
    def __init__(self, memory_s: float) -> None:
        """Bursts that are further apart than `memory_s` have nothing to do with each other."""
        self._memory_s = memory_s
        self._in_one = False
        self._began_s = self._expected_until_s = -math.inf
        self._peak_rps = self._peak_before_rps = 0.0

    def expected_rps(self, now_s: float) -> float:
        return min(self._peak_rps, self._peak_before_rps) if now_s < self._expected_until_s else 0.0

    def observe(self, now_s: float, rps: float, forecast_rps: float) -> None:
        was_in_one, self._in_one = self._in_one, rps > _SURPRISE * forecast_rps
        if self._in_one and not was_in_one:
            interval_s = now_s - self._began_s
            if 0 < interval_s <= self._memory_s:
                self._expected_until_s = now_s + min(self._memory_s, _WAITED_INTERVALS * interval_s)
            self._began_s, self._peak_before_rps, self._peak_rps = now_s, self._peak_rps, 0.0
        if self._in_one:
            self._peak_rps = max(self._peak_rps, rps)
