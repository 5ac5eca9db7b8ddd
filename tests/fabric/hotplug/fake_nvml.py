"""As much of pynvml as the probe uses, over a FakeMachine. A handle is the Card itself."""

from types import SimpleNamespace

import pynvml


def _sensor(value):
    def read(self, card, *arguments):
        if not card.has_sensors:
            raise pynvml.NVMLError_NotSupported
        return value(card, *arguments) if callable(value) else value

    return read


class FakeNvml:
    NVML_INIT_FLAG_NO_GPUS = pynvml.NVML_INIT_FLAG_NO_GPUS
    NVML_TEMPERATURE_GPU = pynvml.NVML_TEMPERATURE_GPU
    NVML_PCIE_UTIL_RX_BYTES = pynvml.NVML_PCIE_UTIL_RX_BYTES
    NVML_PCIE_UTIL_TX_BYTES = pynvml.NVML_PCIE_UTIL_TX_BYTES
    NVML_COMPUTEMODE_PROHIBITED = pynvml.NVML_COMPUTEMODE_PROHIBITED
    NVML_COMPUTEMODE_DEFAULT = pynvml.NVML_COMPUTEMODE_DEFAULT
    NVML_MEMORY_ERROR_TYPE_UNCORRECTED = pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED
    NVML_VOLATILE_ECC = pynvml.NVML_VOLATILE_ECC
    NVMLError = pynvml.NVMLError
    NVMLError_GpuIsLost = pynvml.NVMLError_GpuIsLost

    def __init__(self, machine):
        self._machine = machine

    # ruff: noqa: N802, N815 - the names are NVML's
    def nvmlInitWithFlags(self, flags):
        self._machine.nvml_open = True
        self._machine.start_cards()

    def nvmlShutdown(self):
        self._machine.nvml_open = False

    def nvmlDeviceGetHandleByPciBusId(self, address):
        card = self._machine.at(address)
        if card is None or address in self._machine.draining:
            raise pynvml.NVMLError_NotFound
        if card.lost:
            raise pynvml.NVMLError_GpuIsLost
        self._machine.opened.add(address)
        self._machine.opening_s += 0 if card.persistent else card.cold_open_s
        return card

    def nvmlDeviceGetCount(self):
        return len(self._cards())

    def nvmlDeviceGetHandleByIndex(self, index):
        return self.nvmlDeviceGetHandleByPciBusId(self._cards()[index].address)

    def _cards(self):
        return [card for card in self._machine.cards.values() if card.minor is not None]

    def nvmlDeviceGetUUID(self, card):
        return card.uuid

    def nvmlDeviceGetComputeRunningProcesses(self, card):
        return [SimpleNamespace(pid=pid) for pid in card.computing]

    def nvmlDeviceGetGraphicsRunningProcesses(self, card):
        return []

    def nvmlDeviceGetTemperatureV(self, card, sensor):
        raise pynvml.NVMLError_FunctionNotFound  # as with an older driver

    nvmlDeviceGetTemperature = _sensor(61)
    nvmlDeviceGetPowerUsage = _sensor(250_500)
    nvmlDeviceGetUtilizationRates = _sensor(pynvml.c_nvmlUtilization_t(gpu=40))
    nvmlDeviceGetMemoryInfo = _sensor(pynvml.c_nvmlMemory_t(used=1024, total=4096))
    nvmlDeviceGetPcieThroughput = _sensor(
        lambda card, counter: 3 if counter == pynvml.NVML_PCIE_UTIL_RX_BYTES else 1
    )
    nvmlDeviceGetCurrPcieLinkWidth = _sensor(lambda card: card.width)
    nvmlDeviceGetMaxPcieLinkWidth = _sensor(16)
    nvmlDeviceGetCurrPcieLinkGeneration = _sensor(4)
    nvmlDeviceGetPcieReplayCounter = _sensor(7)
    nvmlDeviceGetMigMode = _sensor(lambda card: [int(card.mig)] * 2)  # now, and after a reset
    nvmlDeviceGetComputeMode = _sensor(lambda card: card.compute_mode)
    nvmlDeviceGetTotalEccErrors = _sensor(lambda card, kind, counter: card.ecc_errors)
