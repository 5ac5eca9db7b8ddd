"""What became of each request, summed up."""

from collections import Counter
from dataclasses import dataclass

import msgspec

from gputide.loadtest.durations import Durations

UNSENT = "unsent"


class Answered(msgspec.Struct, frozen=True, gc=False):
    latency_ms: float  # from the intended send time
    source: str
    model_version: str
    degraded: bool


class Failed(msgspec.Struct, frozen=True, gc=False):
    kind: str


Outcome = Answered | Failed


@dataclass(frozen=True)
class Report:
    requests: int  # answered or failed: one still in flight counts only in `offered_rps`
    failed: int
    unsent: int  # of the failed, those dropped here because too many were in flight
    degraded: int
    offered_rps: float
    achieved_rps: float
    p50_ms: float | None  # latencies are those of the answers, and None if there was none
    p99_ms: float | None
    max_ms: float | None
    slo_attainment: float | None  # share of `requests` in time and not degraded; None of none
    sources: dict[str, int]
    model_versions: dict[str, int]
    errors: dict[str, int]


class Tally:
    """Counts outcomes, in constant memory."""

    def __init__(self, threshold_ms: float) -> None:
        self._threshold_ms = threshold_ms
        self._latencies = Durations(significant_digits=3)
        self._good = 0
        self._degraded = 0
        self._sources: Counter[str] = Counter()
        self._model_versions: Counter[str] = Counter()
        self._errors: Counter[str] = Counter()

    @property
    def misses(self) -> int:
        return self._sources.total() + self._errors.total() - self._good

    def add(self, outcome: Outcome) -> None:
        if isinstance(outcome, Failed):
            self._errors[outcome.kind] += 1
            return
        self._latencies.add(outcome.latency_ms)
        self._sources[outcome.source] += 1
        self._model_versions[outcome.model_version] += 1
        if outcome.degraded:
            self._degraded += 1
        elif outcome.latency_ms <= self._threshold_ms:
            self._good += 1

    def report(self, offered_rps: float, answering_s: float) -> Report:
        """`answering_s` is the time over which the answers came."""
        answered, failed = self._sources.total(), self._errors.total()
        requests = answered + failed
        return Report(
            requests=requests,
            failed=failed,
            unsent=self._errors[UNSENT],
            degraded=self._degraded,
            offered_rps=offered_rps,
            achieved_rps=per_second(answered, answering_s),
            p50_ms=self._latencies.percentile_ms(50),
            p99_ms=self._latencies.percentile_ms(99),
            max_ms=self._latencies.percentile_ms(100),
            slo_attainment=self._good / requests if requests else None,
            sources=dict(self._sources),
            model_versions=dict(self._model_versions),
            errors=dict(self._errors),
        )


def per_second(count: int, seconds: float) -> float:
    return count / seconds if seconds > 0 else 0.0
