"""Finds the NVIDIA GPUs that this machine can use, or says why it cannot use one that it has.

NVML says which GPUs there are. The PCI bus tells a machine with no GPU from one with no driver.
Each error has the cause, then "; " and the way out.
"""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import msgspec

from gputide.base.errors import HostError
from gputide.base.wording import count
from gputide.fabric.hardware import discovery_probe, visible_devices
from gputide.fabric.hardware.bus import Device, entries, read_text
from gputide.fabric.hardware.commands import CommandRunner, run_command

T = TypeVar("T")

# A cold GPU takes about 3 s to open, and a machine may have 16.
_NVML_TIMEOUT_S = 49
_CUDA_TIMEOUT_S = 300

# From nvml.h.
_DRIVER_NOT_LOADED, _LIBRARY_NOT_FOUND, _VERSION_MISMATCH = 9, 12, 18

_CONTAINER_FILES = (".dockerenv", "run/.containerenv")
_CONTAINER_VARIABLES = ("container", "KUBERNETES_SERVICE_HOST", "APPTAINER_CONTAINER")
_INSTALL_DRIVER = "install NVIDIA's driver, version 580 or later, until `nvidia-smi` works"


class FoundGpu(msgspec.Struct, frozen=True):
    uuid: str
    name: str
    address: str
    mig: bool = False

    def __str__(self) -> str:
        return f"{self.name} ({self.uuid})"

    def require_whole(self) -> None:
        if self.mig:
            raise HostError(
                f"{self} is in MIG mode, and gputide lends only whole GPUs; turn that off with "
                f"`nvidia-smi -i {self.uuid} -mig 0`, or leave that GPU out"
            )


class Listing(msgspec.Struct):
    gpus: list[FoundGpu] = []
    # Of the GPUs that NVML counts and cannot open.
    faults: list[str] = []
    error: str | None = None
    error_code: int | None = None


class _CudaStart(msgspec.Struct):
    uuids: list[str] = []
    error: str | None = None
    cpu_build: bool = False


@dataclass(frozen=True)
class Machine:
    """This machine's NVIDIA GPUs. `root` holds sys/, and `run` starts the probe."""

    root: Path = Path("/")
    run: CommandRunner = run_command
    environ: Mapping[str, str] = field(default_factory=lambda: os.environ)

    def has_nvidia_device(self) -> bool:
        """Whether there is any, usable or not."""
        if self._on_bus():
            return True
        listing = self.listing()
        return bool(listing.gpus or listing.faults)

    def listing(self) -> Listing:
        """What NVML lists, in the order of the bus. Empty only on a machine with no NVIDIA GPU."""
        listing, on_bus = self._probe(Listing, _NVML_TIMEOUT_S, "nvml"), self._on_bus()
        has_failed = listing.error_code not in (None, _DRIVER_NOT_LOADED, _LIBRARY_NOT_FOUND)
        if has_failed or (on_bus and not (listing.gpus or listing.faults)):
            raise HostError(self._why_none(listing, on_bus))
        listing.gpus.sort(key=lambda gpu: gpu.address)
        return listing

    def usable_gpus(self, most: int | None = None) -> list[FoundGpu]:
        """The GPUs that `CUDA_VISIBLE_DEVICES` leaves, or the first `most`. CUDA starts on each.

        If neither chooses, all of the machine's GPUs are meant, and each must be usable.
        """
        visible = self.environ.get(visible_devices.VARIABLE)
        if most == 0 or (visible is not None and visible_devices.names_none(visible)):
            return []
        listing = self.listing()
        by_uuid = {gpu.uuid: gpu for gpu in listing.gpus}
        if visible is None:
            if most is None or most > len(by_uuid):
                self._require_all(listing)
            visible = ",".join(by_uuid)
        elif by_uuid and (slices := [e for e in visible.split(",") if e.startswith("MIG-")]):
            raise HostError(
                f"{visible_devices.VARIABLE} names the MIG instance {slices[0]}, and gputide lends "
                "only whole GPUs; name GPUs that are not in MIG mode"
            )
        chosen = [by_uuid[uuid] for uuid in visible_devices.select(visible, [*by_uuid])][:most]
        return self._start_cuda(chosen, visible, by_uuid) if chosen else []

    def _start_cuda(
        self, expected: Sequence[FoundGpu], visible: str, by_uuid: Mapping[str, FoundGpu]
    ) -> list[FoundGpu]:
        """Starts CUDA, and returns the GPUs that it took.

        CUDA counts from the fastest GPU unless `CUDA_DEVICE_ORDER` says otherwise, so only CUDA can
        say which GPU an index means.
        """
        in_bus_order = self.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
        is_certain = in_bus_order or not visible_devices.by_index(visible)
        for gpu in expected if is_certain else ():
            gpu.require_whole()
        env = [f"{visible_devices.VARIABLE}={visible}"]
        start = self._probe(_CudaStart, _CUDA_TIMEOUT_S, "cuda", str(len(expected)), env=env)
        started = [by_uuid[uuid] for uuid in start.uuids if uuid in by_uuid]
        is_whole = len(started) == len(expected)
        for gpu in started if is_whole else expected:
            gpu.require_whole()
        if not is_whole:
            cause = start.error or f"it finds only {count(len(started), 'whole GPU')}"
            fix = (
                "install torch's CUDA build"
                if start.cpu_build
                else "check the driver's version (580 or later) and compute mode in `nvidia-smi`"
            )
            gpus = ", ".join(map(str, expected))
            raise HostError(f"CUDA did not start on {gpus}: {cause.rstrip('.')}; {fix}")
        return started

    def _require_all(self, listing: Listing) -> None:
        # A container's sysfs shows the host's whole bus, with the GPUs that were not passed in.
        shown = {gpu.address for gpu in listing.gpus}
        ours = [] if self._in_container() else self._on_bus()
        if faults := listing.faults or [_unseen(d) for d in ours if d.address not in shown]:
            raise HostError(
                f"{', and '.join(faults)}; look for NVRM lines in the kernel's log, or name the "
                f"other GPUs in {visible_devices.VARIABLE}"
            )

    def _why_none(self, listing: Listing, on_bus: Sequence[Device]) -> str:
        if listing.error_code == _VERSION_MISMATCH:
            return (
                "NVIDIA's loaded driver and its library are of different versions, as after an "
                "upgrade of the driver; restart the machine"
            )
        said = f"NVML did not start ({listing.error})" if listing.error else "NVML lists no GPU"
        if not on_bus:
            return f"{said}; check `nvidia-smi`"
        where = ", ".join(device.address for device in on_bus)
        has = f"the PCI bus has {count(len(on_bus), 'NVIDIA GPU')} ({where})"
        drivers = {device.driver for device in on_bus}
        if "nvidia" not in drivers:
            others = " and ".join(sorted(filter(None, drivers)))
            bound = f"bound to {others} and not to NVIDIA's driver" if others else "with no driver"
            return f"{has}, {bound}; {_INSTALL_DRIVER}"
        if self._in_container():
            return (
                f"{has}, but this container was given none: {said}; start it with NVIDIA's "
                "container toolkit, as `docker run --gpus all` does"
            )
        if listing.error_code == _LIBRARY_NOT_FOUND:
            return f"{has}, but the driver's libnvidia-ml.so.1 is missing; {_INSTALL_DRIVER}"
        return f"{has}, but {said}; check `nvidia-smi`, and the kernel's log for NVRM lines"

    def _on_bus(self) -> list[Device]:
        """NVIDIA's display and 3D controllers. Some sandboxes have no bus to read."""
        return [
            Device(link)
            for link in entries(self.root / "sys/bus/pci/devices")
            if read_text(link / "vendor") == "0x10de" and read_text(link / "class")[:4] == "0x03"
        ]

    def _in_container(self) -> bool:
        return any((self.root / name).exists() for name in _CONTAINER_FILES) or any(
            name in self.environ for name in _CONTAINER_VARIABLES
        )

    def _probe(self, kind: type[T], timeout_s: float, *words: str, env: Sequence[str] = ()) -> T:
        argv = [sys.executable, "-P", discovery_probe.__file__, *words]
        result = self.run(["env", *env, *argv] if env else argv, timeout_s)
        try:
            # The library may print warnings of its own first.
            return msgspec.json.decode(result.out.strip().split("\n")[-1], type=kind)
        except msgspec.DecodeError:
            raise HostError(
                f"{words[0].upper()} gave no answer: {result.complaint}; check `nvidia-smi`"
            ) from None


def _unseen(device: Device) -> str:
    gpu = f"the NVIDIA GPU at {device.address}"
    if device.driver == "nvidia":
        return f"NVML does not list {gpu}"
    return f"{gpu} is bound to {device.driver}" if device.driver else f"{gpu} has no driver"
