"""Turns the gateways' running counts into evidence about the recent past."""

import bisect
import math
import operator
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from gputide.lending.gateways import Gateways
from gputide.serving.control import Counts

# Long enough to smooth out chance, short enough to see a rush.
RATE_WINDOW_S = 5.0


class Window(NamedTuple):
    seconds: float = 0
    arrivals: int = 0
    # Of the arrivals, those that were no load test.
    shoppers: int = 0
    good: int = 0
    missed: int = 0
    # Of the answers, those to the controller's probes and to other test traffic.
    probes: int = 0
    tests: int = 0
    # Of the arrivals, those that stand for a gateway that gave no counts.
    assumed: int = 0

    @property
    def rps(self) -> float:
        return self.arrivals / self.seconds if self.seconds else 0.0

    @property
    def counted_rps(self) -> float:
        return (self.arrivals - self.assumed) / self.seconds if self.seconds else 0.0

    @property
    def natural(self) -> bool:
        """Whether the window is free of load tests."""
        return self.shoppers >= 0.99 * (self.arrivals - self.assumed)

    @property
    def answered(self) -> int:
        return self.good + self.missed

    @property
    def attainment(self) -> float | None:
        return self.good / self.answered if self.answered else None


_NOTHING = (0,) * (len(Window._fields) - 1)


class TrafficLog:
    """The sum of the gateways' counts. It begins anew only if none of them has run on unbroken."""

    def __init__(self, *, keep_s: float, calm_s: float, max_gap_s: float) -> None:
        self._keep_s = keep_s
        self._calm_s = calm_s
        self._max_gap_s = max_gap_s
        self._times: list[float] = []
        # Running totals over all gateways, so that any window is one subtraction.
        self._totals: list[tuple[int, ...]] = []
        self._answered: list[int] = []
        self.gateways = Gateways(max_gap_s)
        # When too few gateways were last heard.
        self._blind_at_s = -math.inf
        # Rates by the start of their window, falling: each is the peak since then.
        self._peaks: deque[tuple[float, float]] = deque()

    @property
    def covered_s(self) -> float:
        """For how long enough gateways have been heard."""
        return self._times[-1] - max(self._times[0], self._blind_at_s) if self._times else 0.0

    @property
    def calm_peak_rps(self) -> float:
        return self._peaks[0][1] if self._peaks else self.rps

    @property
    def rps(self) -> float:
        window = self.last(RATE_WINDOW_S)
        return window.arrivals / max(window.seconds, RATE_WINDOW_S)

    def record(self, now_s: float, counts: Sequence[Counts | None]) -> Window | None:
        """Returns what has happened since the last reading, if that can be told.

        A gateway that has given no counts since then has None.
        """
        gateways = self.gateways
        added = gateways.read(now_s, counts)
        if not any(counts):
            return None
        if not gateways.are_unbroken(now_s):
            for kept in (self._times, self._totals, self._answered, self._peaks):
                kept.clear()
            self._append(now_s, _NOTHING)
            return None
        if not added:
            return None
        if now_s - gateways.observed_at_s > self._max_gap_s:
            self._blind_at_s = now_s
        if assumed := gateways.assume(now_s):
            added.append(Window(arrivals=assumed, assumed=assumed)[1:])
        self._append(now_s, tuple(map(sum, zip(self._totals[-1], *added, strict=True))))
        self._track_peak(now_s)
        return self._from(len(self._times) - 2)

    def last(self, seconds: float, min_answered: int = 0, within_s: float = 0) -> Window:
        """The newest `seconds`, reaching back as far as `within_s` if they hold too few answers."""
        if not self._times:
            return Window()
        start = self._index_at(self._times[-1] - seconds)
        if min_answered:
            enough = bisect.bisect_right(self._answered, self._answered[-1] - min_answered) - 1
            start = min(start, max(enough, self._index_at(self._times[-1] - within_s)))
        return self._from(start)

    def since(self, start_s: float) -> Window:
        """The window of the readings that were taken from then on."""
        start = bisect.bisect_left(self._times, start_s)
        return self._from(start) if start < len(self._times) else Window()

    def _append(self, now_s: float, totals: tuple[int, ...]) -> None:
        self._times.append(now_s)
        self._totals.append(totals)
        self._answered.append(Window(0, *totals).answered)
        if now_s - self._times[0] > 1.5 * self._keep_s:
            old = min(self._index_at(now_s - self._keep_s), len(self._times) - 2)
            del self._times[:old], self._totals[:old], self._answered[:old]

    def _track_peak(self, now_s: float) -> None:
        window = self.last(RATE_WINDOW_S)
        if window.seconds < RATE_WINDOW_S:
            return
        rps = window.rps
        while self._peaks and self._peaks[-1][1] <= rps:
            self._peaks.pop()
        self._peaks.append((now_s - RATE_WINDOW_S, rps))
        while len(self._peaks) > 1 and self._peaks[0][0] < now_s - self._calm_s:
            self._peaks.popleft()

    def _index_at(self, time_s: float) -> int:
        return max(0, bisect.bisect_right(self._times, time_s) - 1)

    def _from(self, start: int) -> Window:
        new, old = self._totals[-1], self._totals[start]
        seconds = self._times[-1] - self._times[start]
        return Window(seconds, *map(operator.sub, new, old))
