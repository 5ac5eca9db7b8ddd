"""What a run must achieve to pass."""

from dataclasses import dataclass
from typing import Literal

from gputide.loadtest.report import Report

Figure = Literal["p99_ms", "failed_share", "degraded_share", "slo_attainment", "achieved_rps"]


@dataclass(frozen=True)
class Verdict:
    figure: Figure
    must_be: Literal["at most", "at least"]
    limit: float
    value: float | None  # a figure that could not be measured does not pass
    passed: bool


@dataclass(frozen=True)
class Thresholds:
    max_failed: float = 0
    max_degraded: float | None = None
    max_p99_ms: float | None = None
    min_attainment: float | None = None
    min_rps: float | None = None

    def judge(self, report: Report) -> list[Verdict]:
        requests = max(report.requests, 1)
        ceilings: list[tuple[Figure, float | None, float | None]] = [
            ("failed_share", self.max_failed, report.failed / requests),
            ("degraded_share", self.max_degraded, report.degraded / requests),
            ("p99_ms", self.max_p99_ms, report.p99_ms),
        ]
        floors: list[tuple[Figure, float | None, float | None]] = [
            ("slo_attainment", self.min_attainment, report.slo_attainment),
            ("achieved_rps", self.min_rps, report.achieved_rps),
        ]
        return [
            Verdict(figure, "at most", limit, value, value is not None and value <= limit)
            for figure, limit, value in ceilings
            if limit is not None
        ] + [
            Verdict(figure, "at least", limit, value, value is not None and value >= limit)
            for figure, limit, value in floors
            if limit is not None
        ]
