"""Percentiles of many durations, in constant memory."""

from hdrh.histogram import HdrHistogram

_LONGEST_US = 3_600_000_000


class Durations:
    def __init__(self, significant_digits: int) -> None:
        self._histogram_us = HdrHistogram(1, _LONGEST_US, significant_digits)

    def add(self, duration_ms: float) -> None:
        # The histogram would silently drop a value outside its range.
        self._histogram_us.record_value(min(max(round(duration_ms * 1000), 1), _LONGEST_US))

    def percentile_ms(self, percent: float) -> float | None:
        if not self._histogram_us.get_total_count():
            return None
        return float(self._histogram_us.get_value_at_percentile(percent)) / 1000
