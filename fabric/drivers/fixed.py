"""The fabric of a site with no chassis: every GPU stays in its host."""

from gputide.fabric.drivers.base import Inventory
from gputide.fabric.errors import ChassisError
from gputide.fabric.telemetry.readings import PortCounters

_CANNOT_MOVE = "this site has no chassis, so its GPUs stay in their hosts"


class FixedFabric:
    """A `ChassisDriver` whose inventory never changes."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory

    async def inventory(self) -> Inventory:
        return self._inventory

    async def attach(self, gpu: str, host: str, /) -> None:
        raise ChassisError(_CANNOT_MOVE)

    async def detach(self, gpu: str, /) -> None:
        raise ChassisError(_CANNOT_MOVE)

    async def ports(self) -> list[PortCounters]:
        return []

    async def aclose(self) -> None:
        pass
