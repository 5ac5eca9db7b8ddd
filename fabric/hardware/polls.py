"""Polls one GPU on a thread of its own, so that one that hangs hides no other."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterable

from gputide.base.errors import HostError
from gputide.fabric.hardware.commands import BusyError
from gputide.fabric.telemetry.readings import GpuReading

log = logging.getLogger(__name__)

REFRESH_S = 2
STALE_S = 5


class Poll:
    """One GPU's latest reading. At most one poll of it runs at a time."""

    def __init__(self, name: str, clock: Callable[[], float]) -> None:
        self.last: GpuReading | None = None
        self._name = name
        self._clock = clock
        self._thread: threading.Thread | None = None
        self._asked_at_s = self._fresh_until_s = -math.inf
        self._complaint = ""

    @property
    def fresh(self) -> GpuReading | None:
        return self.last if self._clock() <= self._fresh_until_s else None

    def start_if_due(self, read: Callable[[], GpuReading | None]) -> threading.Thread | None:
        """Returns the thread that it started. Callers must take turns."""
        now_s = self._clock()
        if now_s - self._asked_at_s < REFRESH_S or (self._thread and self._thread.is_alive()):
            return None
        self._asked_at_s = now_s
        self._thread = threading.Thread(target=self._run, args=(read,), name="nvml", daemon=True)
        self._thread.start()
        return self._thread

    def _run(self, read: Callable[[], GpuReading | None]) -> None:
        try:
            self.last = read()
        except BusyError:
            pass
        except HostError as error:
            if str(error) != self._complaint:
                log.warning("No telemetry of %s: %s", self._name, error)
            self._complaint = str(error)
        else:
            # A slow GPU's reading must last until its next poll has ended.
            now_s = self._clock()
            self._fresh_until_s, self._complaint = now_s + STALE_S + (now_s - self._asked_at_s), ""


def wait_for(polls: Iterable[threading.Thread | None], seconds: float) -> None:
    until_s = time.monotonic() + seconds
    for thread in filter(None, polls):
        thread.join(max(until_s - time.monotonic(), 0))
