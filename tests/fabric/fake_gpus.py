"""A machine with made-up NVIDIA GPUs. The real probes run against stand-ins for NVML and CUDA."""

import json
import threading
from dataclasses import dataclass
from types import SimpleNamespace

import pynvml

from gputide.fabric.hardware import discovery_probe, visible_devices
from gputide.fabric.hardware.commands import CommandResult
from gputide.fabric.hardware.discovery import Machine


@dataclass
class Card:
    number: int
    driver: str | None = "nvidia"
    # False for one that a container was not given.
    shown: bool = True
    mig: bool = False
    lost: bool = False
    speed: int = 1
    # Its readings hang until this is set.
    answers: threading.Event | None = None

    @property
    def uuid(self):
        return f"GPU-{self.number}{self.number}aabbcc-0000-4000-8000-000000000000"

    @property
    def address(self):
        return f"0000:{self.number}b:00.0"


def put_on_bus(root, cards):
    for card in cards:
        (device := root / "sys/bus/pci/devices" / card.address).mkdir(parents=True)
        (device / "vendor").write_text("0x10de\n")
        (device / "class").write_text("0x030200\n")
        if card.driver:
            (device / "driver").symlink_to(f"../../drivers/{card.driver}")


class FakeNvml:
    """As much of pynvml as discovery uses. A handle is the Card itself."""

    NVMLError = pynvml.NVMLError
    NVMLError_NoPermission = pynvml.NVMLError_NoPermission

    def __init__(self, cards, error=None):
        self.cards = [card for card in cards if card.driver == "nvidia" and card.shown]
        self._error = error or (None if self.cards else pynvml.NVMLError_LibraryNotFound)

    # ruff: noqa: N802 - the names are NVML's
    def nvmlInit(self):
        if self._error:
            raise self._error

    def nvmlShutdown(self):
        pass

    def nvmlDeviceGetCount(self):
        return len(self.cards)

    def nvmlDeviceGetHandleByIndex(self, index):
        if self.cards[index].lost:
            raise pynvml.NVMLError_GpuIsLost
        return self.cards[index]

    def nvmlDeviceGetUUID(self, card):
        return card.uuid

    def nvmlDeviceGetName(self, card):
        return "Fake A100"

    def nvmlDeviceGetPciInfo(self, card):
        return SimpleNamespace(busId=f"0000{card.address.upper()}")

    def nvmlDeviceGetMigMode(self, card):
        if not card.mig:
            raise pynvml.NVMLError_NotSupported
        return [1, 1]


class FakeGpus:
    """The command runner of a `Machine`, which it has as `machine`."""

    def __init__(self, root, *cards, environ=None, nvml_error=None, cuda_error=None):
        put_on_bus(root, cards)
        self.cards, self.nvml_error, self._cuda_error = cards, nvml_error, cuda_error
        self.machine = Machine(root, self, environ or {})

    def __call__(self, argv, timeout_s, locks=()):
        if discovery_probe.__file__ not in argv:
            return self._readings(argv)
        if argv[-1] == "nvml":
            answer = discovery_probe.list_gpus(FakeNvml(self.cards, self.nvml_error))
        else:
            answer = discovery_probe.start_cuda(self._torch(argv[1].split("=")[1]), int(argv[-1]))
        return CommandResult(0, json.dumps(answer))

    def _readings(self, argv):
        views = {
            card.address: {"reading": {"lost": card.lost, "power_w": 70}, "pids": [4242]}
            for card in self.cards
            if card.address in argv and (not card.answers or card.answers.wait())
        }
        return CommandResult(0, json.dumps(views))

    def _torch(self, visible):
        cards = [card for card in FakeNvml(self.cards).cards if not (card.lost or card.mig)]
        if self.machine.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
            cards.sort(key=lambda card: -card.speed)
        uuids = visible_devices.select(visible, [card.uuid for card in cards])

        def init():
            if self._cuda_error:
                raise RuntimeError(self._cuda_error)

        cuda = SimpleNamespace(
            init=init,
            device_count=lambda: len(uuids),
            get_device_properties=lambda index: SimpleNamespace(uuid=uuids[index][4:]),
        )
        tensor = SimpleNamespace(add=lambda _: SimpleNamespace(item=lambda: 2))
        return SimpleNamespace(
            version=SimpleNamespace(cuda="13.0"), cuda=cuda, ones=lambda *_, **__: tensor
        )
