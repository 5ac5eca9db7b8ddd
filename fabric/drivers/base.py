"""What the rest of gputide knows of a chassis, whatever protocol it speaks."""

from dataclasses import dataclass
from typing import Protocol

from gputide.fabric.drivers.errors import UnknownNameError
from gputide.fabric.telemetry.readings import PortCounters


@dataclass(frozen=True)
class Gpu:
    id: str  # the chassis's name for it
    uuid: str | None  # NVIDIA's "GPU-..." form, by which hosts know it; not every chassis says
    host: str | None
    # Why its owner cannot be told. It then has no `host`, but is not free, and no driver moves it.
    problem: str | None = None


@dataclass(frozen=True)
class Inventory:
    gpus: tuple[Gpu, ...]
    hosts: tuple[str, ...]

    def gpu(self, name: str) -> Gpu:
        """By the chassis's id for it, or by its UUID."""
        uuid = nvidia_uuid(name)
        for gpu in self.gpus:
            if name in (gpu.id, gpu.uuid) or uuid == gpu.uuid:
                return gpu
        known = ", ".join(gpu.id for gpu in self.gpus) or "none"
        raise UnknownNameError(f"The chassis has no GPU {name}; it lists {known}.")


def nvidia_uuid(text: str) -> str:
    return "GPU-" + text.strip().lower().removeprefix("gpu-")


class ChassisDriver(Protocol):
    """Reads and changes which host owns each GPU. Every failure is a ChassisError.

    Writes go one at a time and are safe to repeat: if the chassis is already as asked, nothing is
    sent. A chassis's reply to a write can be lost or wrong, so a driver never resends one, and
    decides its success by reading the chassis again. A GPU is named by its id or its UUID.
    """

    async def inventory(self) -> Inventory:
        """Who owns what now. It does not wait for a write in progress."""

    async def attach(self, gpu: str, host: str, /) -> None:
        """Give a free GPU to a host. One that another host owns is refused without a write."""

    async def detach(self, gpu: str, /) -> None:
        """Take a GPU from its host, which must have released it: a chassis cannot tell."""

    async def ports(self) -> list[PortCounters]:
        """Empty if the chassis reports none."""

    async def aclose(self) -> None:
        """Close the connections to the chassis."""
