"""As much of pynvml as NvmlHardware uses. A handle is the FakeGpu itself."""

from dataclasses import dataclass, field
from types import SimpleNamespace

import pynvml


@dataclass
class FakeGpu:
    uuid: str
    pids: list[int] = field(default_factory=list)
    has_sensors: bool = True
    lost: bool = False


def _sensor(value):
    def read(self, handle, *_):
        if not handle.has_sensors:
            raise pynvml.NVMLError_NotSupported
        return value

    return read


class FakeNvml:
    NVML_INIT_FLAG_NO_GPUS = pynvml.NVML_INIT_FLAG_NO_GPUS
    NVML_TEMPERATURE_GPU = pynvml.NVML_TEMPERATURE_GPU
    NVMLError = pynvml.NVMLError
    NVMLError_GpuIsLost = pynvml.NVMLError_GpuIsLost
    NVMLError_NotFound = pynvml.NVMLError_NotFound

    def __init__(self, *gpus, has_driver=True):
        self.gpus = gpus
        self.has_driver = has_driver
        self.open_sessions = 0

    # ruff: noqa: N802, N815 - the names are NVML's
    def nvmlInitWithFlags(self, flags):
        if not self.has_driver:
            raise pynvml.NVMLError_LibraryNotFound
        self.open_sessions += 1

    def nvmlShutdown(self):
        self.open_sessions -= 1

    def nvmlDeviceGetCount(self):
        return len(self.gpus)

    def nvmlDeviceGetHandleByIndex(self, index):
        if not self.open_sessions:
            raise pynvml.NVMLError_Uninitialized
        if self.gpus[index].lost:
            raise pynvml.NVMLError_GpuIsLost
        return self.gpus[index]

    def nvmlDeviceGetHandleByUUID(self, uuid):
        for index, gpu in enumerate(self.gpus):
            if gpu.uuid == uuid:
                return self.nvmlDeviceGetHandleByIndex(index)
        raise pynvml.NVMLError_NotFound

    def nvmlDeviceGetUUID(self, handle):
        return handle.uuid

    def nvmlDeviceGetComputeRunningProcesses(self, handle):
        return [SimpleNamespace(pid=pid) for pid in handle.pids]

    def nvmlDeviceGetGraphicsRunningProcesses(self, handle):
        return []

    def nvmlSystemGetProcessName(self, pid):
        return "python"

    def nvmlDeviceGetTemperatureV(self, handle, sensor):
        raise pynvml.NVMLError_FunctionNotFound  # as with an older driver

    nvmlDeviceGetTemperature = _sensor(61)
    nvmlDeviceGetPowerUsage = _sensor(250_500)
    nvmlDeviceGetUtilizationRates = _sensor(pynvml.c_nvmlUtilization_t(gpu=40))
    nvmlDeviceGetMemoryInfo = _sensor(pynvml.c_nvmlMemory_t(used=1024, total=4096))
