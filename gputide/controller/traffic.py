"""Turns the gateways' running counts into evidence about the recent past."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from gputide.serving.control import Counts


@dataclass(frozen=True, slots=True)
class Window:
    start_s: float
    end_s: float
    arrivals: int = 0
    good: int = 0
    missed: int = 0

    @property
    def seconds(self) -> float:
        return self.end_s - self.start_s

    @property
    def rps(self) -> float:
        return self.arrivals / self.seconds if self.seconds else 0.0

    @property
    def answered(self) -> int:
        return self.good + self.missed

    @property
    def attainment(self) -> float | None:
        return self.good / self.answered if self.answered else None


@dataclass(frozen=True)
class Traffic:
    """Windows that follow each other without a gap, oldest first."""

    windows: tuple[Window, ...] = ()

    @property
    def covered_s(self) -> float:
        return self.windows[-1].end_s - self.windows[0].start_s if self.windows else 0.0

    def last(self, seconds: float, min_answered: int = 0) -> Window:
        """The newest `seconds`, reaching further back if that holds too few answers."""
        start_s = end_s = self.windows[-1].end_s if self.windows else 0.0
        arrivals = good = missed = 0
        for window in reversed(self.windows):
            start_s = window.start_s
            arrivals += window.arrivals
            good += window.good
            missed += window.missed
            if end_s - start_s >= seconds and good + missed >= min_answered:
                break
        return Window(start_s, end_s, arrivals, good, missed)

    def peak_rps(self, seconds: float, smoothing_s: float) -> float:
        """The highest rate, taken over `smoothing_s`, within the newest `seconds`."""
        peak = self.last(smoothing_s).rps
        sliding: deque[Window] = deque()
        arrivals = 0
        for oldest in reversed(self.windows):
            if oldest.start_s < self.windows[-1].end_s - seconds:
                break
            sliding.append(oldest)
            arrivals += oldest.arrivals
            while sliding and (span_s := sliding[0].end_s - oldest.start_s) >= smoothing_s:
                peak = max(peak, arrivals / span_s)
                arrivals -= sliding.popleft().arrivals
        return peak


class TrafficLog:
    def __init__(self, keep_s: float, max_gap_s: float) -> None:
        self._keep_s = keep_s
        self._max_gap_s = max_gap_s
        self._windows: deque[Window] = deque()
        self._previous: tuple[float, Sequence[Counts]] | None = None

    def record(self, now_s: float, counts: Sequence[Counts]) -> None:
        """Takes one reading of every gateway. After a gap or a restart, evidence begins anew."""
        previous, self._previous = self._previous, (now_s, counts)
        if previous is None:
            return
        then_s, before = previous
        if now_s - then_s > self._max_gap_s or [c.run for c in before] != [c.run for c in counts]:
            self._windows.clear()
            return
        pairs = list(zip(counts, before, strict=True))
        self._windows.append(
            Window(
                then_s,
                now_s,
                arrivals=sum(new.arrivals - old.arrivals for new, old in pairs),
                good=sum(new.good - old.good for new, old in pairs),
                missed=sum(new.missed - old.missed for new, old in pairs),
            )
        )
        while self._windows[0].end_s < now_s - self._keep_s:
            self._windows.popleft()

    @property
    def has_evidence(self) -> bool:
        return bool(self._windows)

    def traffic(self) -> Traffic:
        return Traffic(tuple(self._windows))
