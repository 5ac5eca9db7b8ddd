"""Reads the telemetry of a host's GPUs, each in a child of its own, so that none hides another."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from gputide.fabric.hardware.bus import Gpu
from gputide.fabric.hardware.commands import HostLock, Shell
from gputide.fabric.hardware.ledger import HotplugState
from gputide.fabric.hardware.nvidia import ask_nvml
from gputide.fabric.hardware.polls import Poll, wait_for
from gputide.fabric.telemetry.readings import GpuReading

_POLL_S = 7
# An A100 without persistence takes this long to open, and the driver may open one at a time.
_COLD_OPEN_S = 3


class Monitor:
    """Polls NVML when asked: on a thread for each GPU, and one poll at a time for each.

    It never holds a GPU during hot-plug, and never makes its callers wait for hot-plug.
    """

    def __init__(self, host: HotplugState, shell: Shell, wait_s: float) -> None:
        self._host = host
        self._shell = shell
        self._wait_s = wait_s
        self._mutex = threading.Lock()
        # By PCI address.
        self._polls: dict[str, Poll] = {}
        self._pauses = 0

    def readings(self) -> list[GpuReading]:
        gpus = self._host.gpus()
        if started := self._start_due_polls([gpu for gpu in gpus if self._may_open(gpu)]):
            wait_for(started, self._wait_s)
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
        reading = self._polls[gpu.address].fresh if gpu.address in self._polls else None
        return reading if reading and reading.uuid == gpu.uuid else None

    def _start_due_polls(self, gpus: list[Gpu]) -> list[threading.Thread]:
        started, limit_s = [], _POLL_S + _COLD_OPEN_S * len(gpus)
        with self._mutex:
            for gpu in [] if self._pauses else gpus:
                new = Poll(f"the GPU at {gpu.address}", self._shell.clock)
                poll = self._polls.setdefault(gpu.address, new)
                if thread := poll.start_if_due(partial(self._read, gpu, limit_s)):
                    started.append(thread)
        return started

    def _read(self, gpu: Gpu, limit_s: float) -> GpuReading | None:
        host = self._host
        with (
            host.driver_lock.shared(self._shell.within(limit_s), wait_s=0) as beside_others,
            # A child that hangs keeps this, so that no other joins it.
            HostLock(host.folder / f"poll-{gpu.address}.lock").held(beside_others, 0) as shell,
        ):
            view = ask_nvml(shell, [gpu]).get(gpu.address) if self._may_open(gpu) else None
            uuid = next((g.uuid for g in host.gpus() if g.address == gpu.address), None)
        return GpuReading(uuid, **view.reading) if uuid and view else None
