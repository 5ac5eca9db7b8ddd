"""A host's hot-plug state, with the ledger on disk that outlasts the agent.

The ledger holds what a restarted agent cannot see: where GPUs were, and which are leaving.
"""

import dataclasses
import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from gputide.base.errors import HostError
from gputide.base.files import write_atomically
from gputide.fabric.hardware.bus import Device, Gpu, gpu_devices, identify
from gputide.fabric.hardware.commands import DRIVER_LOCK, BusyError, HostLock, Shell

log = logging.getLogger(__name__)


class Location(msgspec.Struct, frozen=True):
    """Where a GPU was last seen on the bus."""

    address: str | None = None
    minor: int | None = None
    # The sysfs folder above it: a rescan of that port would bring it back.
    port: str | None = None
    # The time of its latest release, on the monotonic clock, which a boot's processes share.
    released_at_s: float | None = None
    # Nameless GPUs that were on the bus beside it, and so cannot be it.
    bystanders: tuple[str, ...] = ()


class _Stored(msgspec.Struct):
    version: Literal[1] = 1
    places: dict[str, Location] = {}


class Ledger:
    """The stored locations of GPUs.

    A release stays safe without it: with no record, any GPU that has no UUID stops the release.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._mutex = threading.Lock()
        self._stored = _Stored()
        try:
            self._stored = msgspec.json.decode(path.read_bytes(), type=_Stored)
        except FileNotFoundError:
            pass
        except (OSError, msgspec.DecodeError) as error:
            log.warning("Starting without %s: %s", path, error)

    @property
    def places(self) -> dict[str, Location]:
        return dict(self._stored.places)

    def note_seen(self, gpus: Sequence[Gpu]) -> None:
        with suppress(HostError), self._changing() as stored:
            for gpu in gpus:
                if gpu.uuid:
                    location = stored.places.get(gpu.uuid, Location())
                    stored.places = {
                        uuid: other
                        for uuid, other in stored.places.items()
                        if other.address != gpu.address
                    }
                    port = str(gpu.device.path.parent)
                    stored.places[gpu.uuid] = replace(
                        location, address=gpu.address, minor=gpu.minor, port=port
                    )

    def note_leaving(self, uuid: str, now_s: float, bystanders: Sequence[str]) -> None:
        with self._changing() as stored:
            location = stored.places.get(uuid, Location())
            stored.places[uuid] = replace(
                location, released_at_s=now_s, bystanders=tuple(bystanders)
            )

    def note_gone(self, uuid: str, now_s: float, bystanders: Sequence[str]) -> None:
        """Records that the GPU has left, and forgets its address, which the next may get."""
        with self._changing() as stored:
            port = stored.places.get(uuid, Location()).port
            stored.places[uuid] = Location(None, None, port, now_s, tuple(bystanders))

    def note_wanted(self, uuid: str, on_bus: Sequence[str]) -> None:
        """Records that the GPU is to stay. If it has left the bus, it may return at any address."""
        with self._changing() as stored:
            location = stored.places.pop(uuid, None)
            if location and location.address in on_bus:
                stored.places[uuid] = replace(location, released_at_s=None, bystanders=())

    def may_be_released(self, gpu: Gpu) -> bool:
        """Whether it is a released GPU that the kernel has added again, or may be one."""
        released = {uuid: at for uuid, at in self.places.items() if at.released_at_s is not None}
        if gpu.uuid:
            return gpu.uuid in released
        return any(at.port == str(gpu.device.path.parent) for at in released.values())

    @contextmanager
    def _changing(self) -> Iterator[_Stored]:
        with self._mutex:
            draft = replace(self._stored, places=self.places)
            yield draft
            if draft == self._stored:
                return
            try:
                self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                write_atomically(self._path, msgspec.json.encode(draft))
            except OSError as error:
                raise HostError(
                    f"Cannot write {self._path} ({error.strerror}); run the agent as root."
                ) from error
            self._stored = draft


class HotplugState:
    """What arrival, removal and monitoring share: one host's file tree, ledger and locks."""

    def __init__(self, root: Path, folder: Path, shell: Shell) -> None:
        self.root = root
        self.folder = folder
        self._shell = shell
        self._identifying = threading.Lock()
        # Each named GPU, by its device's path, with the binding for which that name holds.
        self._named: dict[Path, tuple[object, Gpu]] = {}
        self.ledger = Ledger(folder / "ledger.json")
        # Held by whatever opens or changes a GPU.
        self.driver_lock = HostLock(folder / DRIVER_LOCK)
        # Held by a rescan, inside `driver_lock`, and by a release that finds its GPU gone.
        self.rescan_lock = HostLock(folder / "rescan.lock")

    def gpus(self) -> list[Gpu]:
        """Every NVIDIA GPU on the bus. One that is lost or half removed keeps its last name."""
        gpus = [self._identified(device) for device in gpu_devices(self.root)]
        self.ledger.note_seen(gpus)
        return [gpu if gpu.uuid else self._remembered(gpu) for gpu in gpus]

    def find(self, uuid: str) -> Gpu | None:
        return next((gpu for gpu in self.gpus() if gpu.uuid == uuid), None)

    def _identified(self, device: Device) -> Gpu:
        """The driver is asked only until it names a GPU, and never while an earlier read hangs."""
        binding = device.binding
        known_for, gpu = self._named.get(device.path, (None, Gpu(device, None, None)))
        if binding and binding == known_for:
            return gpu
        gpu, reading = (
            Gpu(device, None, None),
            HostLock(self.folder / f"name-{device.address}.lock"),
        )
        with self._identifying, suppress(BusyError), reading.held(self._shell, 0) as shell:
            gpu = identify(self.root, device, shell)
        if gpu.uuid:
            self._named[device.path] = binding, gpu
        return gpu

    def _remembered(self, gpu: Gpu) -> Gpu:
        # A healthy GPU with no name may be a newcomer at an old address.
        if gpu.device.being_removed or not gpu.device.answers:
            for uuid, location in self.ledger.places.items():
                if location.address == gpu.address:
                    return dataclasses.replace(gpu, uuid=uuid, minor=location.minor)
        return gpu
