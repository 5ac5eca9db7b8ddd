"""A real host's GPUs, through NVIDIA's management library."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import pynvml

from gputide.fabric.errors import HostError
from gputide.fabric.telemetry.readings import GpuReading

Handle = Any  # NVML's opaque reference to a device, valid for one session


class NvmlHardware:
    """Starts NVML for each call and shuts it down after.

    While it runs, NVML holds the GPUs open, which would block their removal, and its list of
    them goes stale with every move.
    """

    def __init__(self, nvml: Any = pynvml) -> None:
        self._nvml = nvml
        # NVML counts its users, so overlapping calls could keep it open for ever.
        self._lock = threading.Lock()

    def visible_gpus(self) -> list[str]:
        with self._session():
            return list(self._handles())

    def admit(self, uuid: str) -> None:
        if uuid not in self.visible_gpus():
            raise HostError(f"This host does not see {uuid}.")

    def claim(self, uuid: str) -> None:
        visible = self.visible_gpus()
        if uuid not in visible:
            raise HostError(
                f"This host does not see {uuid}; it sees {', '.join(visible) or 'no GPU'}. "
                "Check that the chassis has attached it, and the kernel's log for hot-plug errors."
            )

    def release(self, uuid: str) -> None:
        with self._session():
            try:
                handle = self._nvml.nvmlDeviceGetHandleByUUID(uuid)
            except self._nvml.NVMLError_NotFound:
                return  # already gone; any other error leaves it in doubt, and so is raised
            holders = self._holders(handle)
        if holders:
            raise HostError(
                f"{uuid} is still held by {', '.join(holders)}; it cannot be detached until "
                "they have ended."
            )

    def readings(self) -> list[GpuReading]:
        with self._session():
            return [self._reading(uuid, handle) for uuid, handle in self._handles().items()]

    @contextmanager
    def _session(self) -> Iterator[None]:
        nvml = self._nvml
        with self._lock:
            try:
                # A host has no GPU at night, and that is no error.
                nvml.nvmlInitWithFlags(nvml.NVML_INIT_FLAG_NO_GPUS)
            except nvml.NVMLError as error:
                raise HostError(
                    f"NVML did not start ({error}); install and load NVIDIA's driver on this host."
                ) from error
            try:
                try:
                    yield
                finally:
                    nvml.nvmlShutdown()
            except nvml.NVMLError as error:
                raise HostError(f"NVML failed ({error}); check nvidia-smi on this host.") from error

    def _handles(self) -> dict[str, Handle]:
        nvml = self._nvml
        handles = {}
        for index in range(nvml.nvmlDeviceGetCount()):
            try:
                handle = nvml.nvmlDeviceGetHandleByIndex(index)
                handles[nvml.nvmlDeviceGetUUID(handle)] = handle
            except nvml.NVMLError_GpuIsLost:
                continue  # one that fell off the bus must not hide the others
        return handles

    def _holders(self, handle: Handle) -> list[str]:
        nvml = self._nvml
        processes = [
            *nvml.nvmlDeviceGetComputeRunningProcesses(handle),
            *nvml.nvmlDeviceGetGraphicsRunningProcesses(handle),
        ]
        return [
            f"{self._optional(nvml.nvmlSystemGetProcessName, pid) or 'a process'} (pid {pid})"
            for pid in sorted({process.pid for process in processes})
        ]

    def _reading(self, uuid: str, handle: Handle) -> GpuReading:
        nvml = self._nvml
        busy = self._optional(nvml.nvmlDeviceGetUtilizationRates, handle)
        memory = self._optional(nvml.nvmlDeviceGetMemoryInfo, handle)
        power_mw = self._optional(nvml.nvmlDeviceGetPowerUsage, handle)
        return GpuReading(
            uuid=uuid,
            utilization=None if busy is None else busy.gpu / 100,
            memory_used_bytes=None if memory is None else memory.used,
            memory_total_bytes=None if memory is None else memory.total,
            power_w=None if power_mw is None else power_mw / 1000,
            temperature_c=self._temperature_c(handle),
        )

    def _temperature_c(self, handle: Handle) -> float | None:
        nvml = self._nvml
        # Older drivers have only the second call, which newer ones deprecate.
        for read in (nvml.nvmlDeviceGetTemperatureV, nvml.nvmlDeviceGetTemperature):
            if (celsius := self._optional(read, handle, nvml.NVML_TEMPERATURE_GPU)) is not None:
                return float(celsius)
        return None

    def _optional(self, read: Callable[..., Any], *arguments: object) -> Any:
        try:
            return read(*arguments)
        except self._nvml.NVMLError:
            return None
