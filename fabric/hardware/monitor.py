"""Reads the telemetry of a host's GPUs, each in a child of its own, so that none hides another."""

import logging
import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from gputide.base.errors import HostError
from gputide.fabric.hardware.bus import Gpu
from gputide.fabric.hardware.commands import BusyError, HostLock, Shell
from gputide.fabric.hardware.ledger import HotplugState
from gputide.fabric.hardware.nvidia import ask_nvml
from gputide.fabric.telemetry.readings import GpuReading

log = logging.getLogger(__name__)

REFRESH_S = 2
STALE_S = 5
_POLL_S = 7
# An A100 without persistence takes this long to open, and the driver may open one at a time.
_COLD_OPEN_S = 3


@dataclass
class _Poll:
    """The polling of one PCI address."""

    thread: threading.Thread | None = None
    asked_at_s: float = -math.inf
    reading: GpuReading | None = None
    fresh_until_s: float = -math.inf
    complaint: str = ""


class Monitor:
    """Polls NVML when asked: on a thread for each GPU, and one poll at a time for each.

    It never holds a GPU during hot-plug, and never makes its callers wait for hot-plug.
    """

    def __init__(self, host: HotplugState, shell: Shell, wait_s: float) -> None:
        self._host = host
        self._shell = shell
        self._wait_s = wait_s
        self._mutex = threading.Lock()
        self._polls: dict[str, _Poll] = {}
        self._pauses = 0

    def readings(self) -> list[GpuReading]:
        gpus = self._host.gpus()
        if started := self._start_due_polls([gpu for gpu in gpus if self._may_open(gpu)]):
            until_s = time.monotonic() + self._wait_s
            for thread in started:
                thread.join(max(until_s - time.monotonic(), 0))
            gpus = self._host.gpus()  # the polls may have given some their UUIDs
        return [reading for gpu in gpus if (reading := self._reading(gpu))]

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Lets no poll start, so that none can slip in between queued removals."""
        with self._mutex:
            self._pauses += 1
        try:
            yield
        finally:
            with self._mutex:
                self._pauses -= 1

    def _may_open(self, gpu: Gpu) -> bool:
        # The chassis may pull a released GPU at any moment.
        return gpu.working and not self._host.ledger.may_be_released(gpu)

    def _reading(self, gpu: Gpu) -> GpuReading | None:
        # The bus tells of a lost GPU even while NVML hangs on it.
        if gpu.uuid and not gpu.device.answers and gpu.device.present:
            return GpuReading(gpu.uuid, lost=True)
        poll = self._polls.get(gpu.address, _Poll())
        reading = poll.reading if self._shell.clock() <= poll.fresh_until_s else None
        return reading if reading and reading.uuid == gpu.uuid else None

    def _start_due_polls(self, gpus: list[Gpu]) -> list[threading.Thread]:
        started, limit_s = [], _POLL_S + _COLD_OPEN_S * len(gpus)
        with self._mutex:
            now_s = self._shell.clock()
            for gpu in [] if self._pauses else gpus:
                poll = self._polls.setdefault(gpu.address, _Poll())
                if now_s - poll.asked_at_s < REFRESH_S or (poll.thread and poll.thread.is_alive()):
                    continue
                poll.asked_at_s = now_s
                poll.thread = threading.Thread(
                    target=self._refresh, args=(gpu, poll, limit_s), name="nvml", daemon=True
                )
                poll.thread.start()
                started.append(poll.thread)
        return started

    def _refresh(self, gpu: Gpu, poll: _Poll, limit_s: float) -> None:
        host = self._host
        try:
            with (
                host.driver_lock.shared(self._shell.within(limit_s), wait_s=0) as beside_others,
                # A child that hangs keeps this, so that no other joins it.
                HostLock(host.folder / f"poll-{gpu.address}.lock").held(beside_others, 0) as shell,
            ):
                view = ask_nvml(shell, [gpu]).get(gpu.address) if self._may_open(gpu) else None
                uuid = next((g.uuid for g in host.gpus() if g.address == gpu.address), None)
            now_s = shell.clock()
            poll.reading = GpuReading(uuid, **view.reading) if uuid and view else None
            # A slow GPU's reading must last until its next poll has ended.
            poll.fresh_until_s = now_s + STALE_S + (now_s - poll.asked_at_s)
            poll.complaint = ""
        except BusyError:
            pass
        except HostError as error:
            if str(error) != poll.complaint:
                log.warning("No telemetry of the GPU at %s: %s", gpu.address, error)
            poll.complaint = str(error)
