"""Notices a job that holds GPUs and does nothing with them.

Neither sign is enough alone: a rank that hangs in a collective keeps its GPU busy, and a job that
waits for workers it can never get keeps printing so.
"""

from collections.abc import Sequence

from gputide.controller.job_records import Ledger
from gputide.fabric.telemetry.readings import GpuReading

# Even a job that hangs prints as it starts, and making a CUDA context shows as a blip or two.
_START_UP_S = 120
_START_UP_SHARE = 0.25
_BLIPS = 2


class StallClock:
    """Of one attempt. It goes on from where the one before left it."""

    def __init__(self, stall_s: float, before: Ledger) -> None:
        self.idle_s = before.idle_s
        self._stall_s = stall_s
        self._start_up_s = min(_START_UP_S, _START_UP_SHARE * stall_s)
        self._carried_s = before.silent_s
        self._age_s = self._wrote_at_s = 0.0
        self._traces: object = None
        self._busy_looks = 0

    @property
    def silent_s(self) -> float:
        return self._carried_s + self._age_s - self._wrote_at_s

    def run(self, seconds: float, gpus: Sequence[GpuReading], lent: int) -> None:
        """Missing readings are no evidence, for or against."""
        self._age_s += seconds
        if any(gpu.utilization for gpu in gpus):
            self._busy_looks += 1
            if self._busy_looks > _BLIPS:
                self.idle_s = 0
        elif sum(gpu.utilization == 0 for gpu in gpus) == lent:
            self.idle_s += seconds

    def saw(self, traces: object) -> None:
        if traces != self._traces:
            self._traces, self._wrote_at_s = traces, self._age_s
            if self._age_s > self._start_up_s:
                self._carried_s = 0

    def verdict(self) -> str | None:
        limit_s = self._stall_s
        if self._age_s <= 2 * self._start_up_s:
            return None
        if self.silent_s > limit_s:
            return f"it printed nothing and wrote nothing in its run folder for {limit_s:g} s"
        return f"its GPUs were idle for {limit_s:g} s" if self.idle_s > limit_s else None
