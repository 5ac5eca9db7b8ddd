"""A real host's GPUs, where they never leave it. It needs no root, and changes no device."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gputide.base.errors import HostError
from gputide.fabric.hardware.bus import Device, Gpu
from gputide.fabric.hardware.commands import HostLock, Shell
from gputide.fabric.hardware.discovery import FoundGpu, Machine
from gputide.fabric.hardware.nvidia import ask_nvml
from gputide.fabric.hardware.polls import Poll, wait_for
from gputide.fabric.telemetry.readings import GpuReading

log = logging.getLogger(__name__)

_POLL_TIMEOUT_S = 45


@dataclass
class _FixedGpu:
    uuid: str
    poll: Poll
    # It stays set once NVML has listed the GPU, as NVML cannot name one that it has lost.
    found: FoundGpu | None = None

    @property
    def is_lost(self) -> bool:
        return self.poll.last is not None and self.poll.last.lost


class FixedHardware:
    """The agent's `Hardware` on a real host with no chassis, for any number of threads.

    It knows the GPUs through NVML alone, so it works in a container too. Other users of a GPU,
    such as a display server, are none of its business.
    """

    def __init__(
        self,
        uuids: Iterable[str],
        machine: Machine,
        folder: Path,
        clock: Callable[[], float] = time.monotonic,
        readings_wait_s: float = 0.3,
    ) -> None:
        """`folder` is for locks. `readings` waits `readings_wait_s` for the polls it starts."""
        self._gpus = {uuid: _FixedGpu(uuid, Poll(uuid, clock)) for uuid in uuids}
        self._machine = machine
        self._folder = folder
        self._clock = clock
        self._wait_s = readings_wait_s
        self._mutex = threading.Lock()
        try:
            if self._gpus:
                self._discover()
        except HostError as error:  # `admit` tries again, and tells the controller.
            log.warning("%s", error)

    def visible_gpus(self) -> list[str]:
        return [gpu.uuid for gpu in self._gpus.values() if gpu.found and not gpu.is_lost]

    def admit(self, uuid: str) -> None:
        if not (gpu := self._gpus.get(uuid)):
            raise HostError(f"{uuid} is not one of this host's GPUs in the site's config.")
        if gpu.found and gpu.found.mig:  # Someone may have turned that off since.
            self._discover()
        self._find(gpu).require_whole()
        if gpu.is_lost:
            raise HostError(f"{uuid} has fallen off the bus; look for Xid 79 in the kernel's log.")

    def claim(self, uuid: str) -> None:
        self.admit(uuid)

    def release(self, uuid: str) -> None:
        raise HostError(f"{uuid} is fixed in this host, and is never released.")

    def readings(self) -> list[GpuReading]:
        gpus = self._gpus.values()
        with self._mutex:
            started = [gpu.poll.start_if_due(partial(self._read, gpu)) for gpu in gpus]
        wait_for(started, self._wait_s)
        return list(filter(None, (g.poll.last if g.is_lost else g.poll.fresh for g in gpus)))

    def _discover(self) -> None:
        for listed in self._machine.listing().gpus:
            if gpu := self._gpus.get(listed.uuid):
                gpu.found = listed

    def _find(self, gpu: _FixedGpu) -> FoundGpu:
        if not gpu.found:  # Its driver may have come up after the agent.
            self._discover()
        if not gpu.found:
            raise HostError(
                f"NVML does not list {gpu.uuid} on this host; compare `nvidia-smi -L` with "
                "site.hosts."
            )
        return gpu.found

    def _read(self, gpu: _FixedGpu) -> GpuReading | None:
        found = self._find(gpu)
        device = Device(self._machine.root / "sys/bus/pci/devices" / found.address)
        shell = Shell(self._machine.run, self._clock, time.sleep, self._clock() + _POLL_TIMEOUT_S)
        try:
            # A child that hangs keeps this lock, so that no other joins it.
            with HostLock(self._folder / f"{found.uuid}.lock").held(shell, wait_s=0) as locked:
                view = ask_nvml(locked, [Gpu(device, found.uuid, None)]).get(found.address)
        except HostError:
            if device.answers:
                raise
            view = None
        if view:
            return GpuReading(found.uuid, **view.reading)
        # NVML may hang on a lost GPU, or call it an unknown error. The bus still tells.
        return None if device.answers else GpuReading(found.uuid, lost=True)
