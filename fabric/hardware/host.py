"""What removal, arrival and monitoring share: one host's tree, ledger and locks."""

from dataclasses import replace
from pathlib import Path

from gputide.fabric.hardware.gpus import Gpu, list_gpus
from gputide.fabric.hardware.ledger import Ledger
from gputide.fabric.hardware.lock import DRIVER_LOCK, HostLock


class Host:
    def __init__(self, root: Path, folder: Path) -> None:
        self.root = root
        self.ledger = Ledger(folder / "ledger.json")
        # Held by whatever opens or changes a GPU.
        self.driver_lock = HostLock(folder / DRIVER_LOCK)
        # Held by a rescan, inside the other, and by a release that finds its GPU gone.
        self.rescan_lock = HostLock(folder / "rescan.lock")

    def gpus(self) -> list[Gpu]:
        """Every NVIDIA GPU on the bus. One that is lost or half removed keeps its last name."""
        gpus = list_gpus(self.root)
        self.ledger.note_seen(gpus)
        return [gpu if gpu.uuid else self._remembered(gpu) for gpu in gpus]

    def find(self, uuid: str) -> Gpu | None:
        return next((gpu for gpu in self.gpus() if gpu.uuid == uuid), None)

    def _remembered(self, gpu: Gpu) -> Gpu:
        # A healthy GPU with no name may be a newcomer at an old address.
        if gpu.device.being_removed or not gpu.device.answers:
            for uuid, place in self.ledger.places.items():
                if place.address == gpu.address:
                    return replace(gpu, uuid=uuid, minor=place.minor)
        return gpu
