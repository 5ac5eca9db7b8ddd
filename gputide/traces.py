"""Recorded traffic: requests counted in even steps."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median_low
from typing import Literal

from gputide.models.errors import BadDataError

_MOST_STEPS = 5_000_000
_LONGEST_S = 400 * 86_400


@dataclass(frozen=True)
class Trace:
    start_s: float
    step_s: float
    counts: Sequence[float]
    # Steps without a row count as no traffic, and rows in one step are added up.
    empty_steps: int = 0
    merged_rows: int = 0

    @property
    def duration_s(self) -> float:
        return self.step_s * len(self.counts)

    @classmethod
    def of(cls, rows: Iterable[tuple[float, float]], name: str) -> "Trace":
        rows = sorted(rows)
        gaps = [b - a for (a, _), (b, _) in itertools.pairwise(rows) if b > a]
        if not gaps:
            raise BadDataError(f"{name} has fewer than two times, so it has no step; add rows.")
        start_s, step_s = rows[0][0], round(median_low(gaps), 6)
        span_s = rows[-1][0] - start_s
        if span_s > min(_LONGEST_S, _MOST_STEPS * step_s):
            raise BadDataError(
                f"{name} spans {span_s / 86_400:,.1f} days in steps of {step_s:g} s, over the "
                f"limit of {_LONGEST_S // 86_400} days or {_MOST_STEPS:,} steps; is a time wrong?"
            )
        counts, filled = [0.0] * (round(span_s / step_s) + 1), set()
        for time_s, count in rows:
            filled.add(step := round((time_s - start_s) / step_s))
            counts[step] += count
        if not any(counts):
            raise BadDataError(f"every count in {name} is 0; give a trace with some traffic.")
        return cls(start_s, step_s, counts, len(counts) - len(filled), len(rows) - len(filled))


def read_trace(
    path: Path,
    timezone: str | None = None,
    date_order: Literal["dmy", "mdy"] | None = None,
    decimal: Literal["point", "comma"] | None = None,
) -> Trace:
    # Imported here, as they load Arrow.
    from gputide.models.importing import ImportOptions
    from gputide.models.importing.series import read_series

    options = ImportOptions(timezone=timezone or "UTC", date_order=date_order, decimal=decimal)
    return Trace.of(read_series(path, options), str(path))
