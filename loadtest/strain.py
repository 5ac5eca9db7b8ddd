"""Whether the generator itself was the limit, in which case the server may be better than shown."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass

import psutil

from gputide.loadtest.durations import Durations

_MOST_LATENESS = 0.2  # of the SLO's threshold
_MOST_CPU = 0.9


@dataclass(frozen=True)
class Strain:
    was_limit: bool
    reasons: list[str]
    lateness_p99_ms: float | None  # from when a request was due until it left
    cpu_share: float  # of one core
    cpu_steal: float  # the share of this machine's CPU time that its hypervisor withheld

    @classmethod
    def of(
        cls, threshold_ms: float, lateness_ms: float | None, cpu: float, steal: float, unsent: int
    ) -> "Strain":
        reasons = []
        if lateness_ms and lateness_ms > _MOST_LATENESS * threshold_ms:
            reasons.append(f"it sent 1% of the requests {lateness_ms:.0f} ms late or more")
        if cpu >= _MOST_CPU:
            reasons.append(f"it used {cpu:.0%} of a core")
        if unsent:
            reasons.append(f"it had no connection left for {unsent:,} of the requests")
        return cls(bool(reasons), reasons, lateness_ms, cpu, steal)


class StrainGauge:
    def __init__(self, threshold_ms: float) -> None:
        self._threshold_ms = threshold_ms
        self._lateness = Durations(significant_digits=2)
        self._spent_s = [0.0] * len(_clocks_s())

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        before = _clocks_s()
        try:
            yield
        finally:
            for index, now_s in enumerate(_clocks_s()):
                self._spent_s[index] += now_s - before[index]

    def record_lateness(self, late_s: float) -> None:
        self._lateness.add(late_s * 1000)

    def read(self, unsent: int) -> Strain:
        wall_s, cpu_s, stolen_s, machine_s = self._spent_s
        return Strain.of(
            self._threshold_ms,
            self._lateness.percentile_ms(99),
            cpu=cpu_s / wall_s if wall_s else 0.0,
            steal=stolen_s / machine_s if machine_s else 0.0,
            unsent=unsent,
        )


def _clocks_s() -> tuple[float, float, float, float]:
    machine = psutil.cpu_times()
    # Guests' time is in `user` and `nice` too.
    total_s = sum(machine) - machine.guest - machine.guest_nice
    return time.monotonic(), time.thread_time(), machine.steal, total_s
