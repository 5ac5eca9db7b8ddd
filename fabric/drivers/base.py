"""What the rest of gputide knows of a chassis, whatever protocol it speaks."""

from dataclasses import dataclass
from typing import Protocol

from gputide.fabric.errors import ChassisError
from gputide.fabric.telemetry.readings import PortCounters


@dataclass(frozen=True)
class Gpu:
    id: str  # the chassis's name for it
    uuid: str  # NVIDIA's "GPU-..." form, by which hosts know it
    host: str | None


@dataclass(frozen=True)
class Inventory:
    gpus: tuple[Gpu, ...]
    hosts: tuple[str, ...]

    def gpu(self, uuid: str) -> Gpu:
        for gpu in self.gpus:
            if gpu.uuid == uuid:
                return gpu
        known = ", ".join(gpu.uuid for gpu in self.gpus) or "none"
        raise ChassisError(f"The chassis has no GPU {uuid}; it lists {known}.")


class ChassisDriver(Protocol):
    """Reads and changes which host owns each GPU. Every failure is a ChassisError.

    Writes go one at a time and are safe to repeat: if the chassis is already as asked, nothing is
    sent. A chassis's reply to a write can be lost or wrong, so a driver never resends one, and
    decides its success by reading the chassis again.
    """

    async def inventory(self) -> Inventory:
        """Who owns what now. It does not wait for a write in progress."""

    async def attach(self, gpu_uuid: str, host: str) -> None:
        """Give a free GPU to a host. One that another host owns is refused without a write."""

    async def detach(self, gpu_uuid: str) -> None:
        """Take a GPU from its host, which must have released it: a chassis cannot tell."""

    async def ports(self) -> list[PortCounters]:
        """Empty if the chassis reports none."""

    async def aclose(self) -> None:
        """Close the connections to the chassis."""
