"""The record of one run, from which its reports are made. The caller tells it the time."""

from collections import deque
from itertools import takewhile

from gputide.loadtest.report import Answered, Outcome, Report, Tally, per_second

RECENT_LIMIT_S = 60


class Recorder:
    def __init__(self, threshold_ms: float) -> None:
        self._threshold_ms = threshold_ms
        self._total = Tally(threshold_ms)
        self._offered = 0
        self._recent_offers: deque[float] = deque()
        self._recent_outcomes: deque[tuple[float, Outcome]] = deque()
        self._first_start_s: float | None = None
        self._playing_since_s: float | None = None
        self._played_s = 0.0  # before the present play; pauses between plays do not count
        self._stopped_at_s = 0.0
        self._overrun_s = 0.0  # how long answers went on arriving after the last play

    @property
    def misses(self) -> int:
        return self._total.misses

    def start_playing(self, now_s: float) -> None:
        if self._first_start_s is None:
            self._first_start_s = now_s
        self._playing_since_s = now_s
        self._overrun_s = 0.0

    def stop_playing(self, now_s: float) -> None:
        self._played_s = self._playing_time_s(now_s)
        self._playing_since_s = None
        self._stopped_at_s = now_s

    def record_offer(self, now_s: float) -> None:
        self._offered += 1
        self._recent_offers.append(now_s)
        while self._recent_offers[0] < now_s - RECENT_LIMIT_S:
            self._recent_offers.popleft()

    def record_outcome(self, outcome: Outcome, now_s: float) -> None:
        self._total.add(outcome)
        if self._playing_since_s is None and isinstance(outcome, Answered):
            self._overrun_s = now_s - self._stopped_at_s
        self._recent_outcomes.append((now_s, outcome))
        while self._recent_outcomes[0][0] < now_s - RECENT_LIMIT_S:
            self._recent_outcomes.popleft()

    def total(self, now_s: float) -> Report:
        played_s = self._playing_time_s(now_s)
        # A server that needs longer than the test to answer it has not achieved the offered rate.
        return self._total.report(per_second(self._offered, played_s), played_s + self._overrun_s)

    def recent(self, seconds: float, now_s: float) -> Report:
        since_s = now_s - min(seconds, RECENT_LIMIT_S)
        if self._first_start_s is not None:
            since_s = max(since_s, self._first_start_s)
        offered = sum(1 for _ in takewhile(lambda t: t >= since_s, reversed(self._recent_offers)))
        tally = Tally(self._threshold_ms)
        for time_s, outcome in reversed(self._recent_outcomes):
            if time_s < since_s:
                break
            tally.add(outcome)
        return tally.report(per_second(offered, now_s - since_s), now_s - since_s)

    def _playing_time_s(self, now_s: float) -> float:
        if self._playing_since_s is None:
            return self._played_s
        return self._played_s + now_s - self._playing_since_s
