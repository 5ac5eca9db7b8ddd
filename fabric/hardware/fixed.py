"""A real host's GPUs, where they never leave it. It needs no root, and changes no device."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from gputide.base.errors import HostError
from gputide.fabric.hardware.bus import Device, Gpu
from gputide.fabric.hardware.commands import HostLock, Shell
from gputide.fabric.hardware.discovery import FoundGpu, Machine
from gputide.fabric.hardware.monitor import REFRESH_S, STALE_S
from gputide.fabric.hardware.nvidia import ask_nvml
from gputide.fabric.telemetry.readings import GpuReading

log = logging.getLogger(__name__)

_POLL_TIMEOUT_S = 45


@dataclass
class _FixedGpu:
    uuid: str
    # It stays set once NVML has listed the GPU, as NVML cannot name one that it has lost.
    found: FoundGpu | None = None
    poll: threading.Thread | None = None
    asked_at_s: float = -math.inf
    reading: GpuReading | None = None
    fresh_until_s: float = -math.inf
    complaint: str = ""

    @property
    def is_lost(self) -> bool:
        return self.reading is not None and self.reading.lost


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
        self._gpus = {uuid: _FixedGpu(uuid) for uuid in uuids}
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
        """Each GPU is polled on a thread of its own, so that one that hangs hides no other."""
        until_s = time.monotonic() + self._wait_s
        for poll in self._start_due_polls():
            poll.join(max(until_s - time.monotonic(), 0))
        now_s = self._clock()
        return [
            gpu.reading
            for gpu in self._gpus.values()
            if gpu.reading and (gpu.is_lost or now_s <= gpu.fresh_until_s)
        ]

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

    def _start_due_polls(self) -> list[threading.Thread]:
        started = []
        with self._mutex:
            now_s = self._clock()
            for gpu in self._gpus.values():
                if now_s - gpu.asked_at_s >= REFRESH_S and not (gpu.poll and gpu.poll.is_alive()):
                    gpu.asked_at_s = now_s
                    gpu.poll = threading.Thread(target=self._poll, args=(gpu,), daemon=True)
                    gpu.poll.start()
                    started.append(gpu.poll)
        return started

    def _poll(self, gpu: _FixedGpu) -> None:
        try:
            gpu.reading = self._read(self._find(gpu))
        except HostError as error:
            if str(error) != gpu.complaint:
                log.warning("No telemetry of %s: %s", gpu.uuid, error)
            gpu.complaint = str(error)
        else:
            # A slow GPU's reading must last until its next poll has ended.
            now_s = self._clock()
            gpu.fresh_until_s, gpu.complaint = now_s + STALE_S + (now_s - gpu.asked_at_s), ""

    def _read(self, found: FoundGpu) -> GpuReading | None:
        device = Device(self._machine.root / "sys/bus/pci/devices" / found.address)
        shell = Shell(self._machine.run, self._clock, time.sleep, self._clock() + _POLL_TIMEOUT_S)
        # A child that hangs keeps this lock, so that no other joins it.
        with HostLock(self._folder / f"{found.uuid}.lock").held(shell, wait_s=0) as locked:
            view = ask_nvml(locked, [Gpu(device, found.uuid, None)]).get(found.address)
        return GpuReading(found.uuid, **view.reading) if view else None
