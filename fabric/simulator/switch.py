"""The simulated chassis's timing: writes are slow, and go one at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Collection

from gputide.fabric.simulator.chassis import SimulatedChassis

# Of a whole move. A real chassis takes about 7 s to detach and 13 s to attach.
DETACH_SHARE = 0.35


class Switch:
    """Changes which GPUs, named by UUID, a host owns."""

    def __init__(
        self,
        chassis: SimulatedChassis,
        move_s: float,
        sleep: Callable[[float], Awaitable[None]] = asyncio.sleep,
    ) -> None:
        self._chassis = chassis
        self._detach_s = move_s * DETACH_SHARE
        self._attach_s = move_s - self._detach_s
        self._sleep = sleep
        self._writing = asyncio.Lock()

    async def add(self, host: str, uuid: str) -> None:
        async with self._writing:
            await self._change(host, {*self._owned_by(host), uuid})

    async def remove(self, host: str, uuid: str) -> None:
        async with self._writing:
            await self._change(host, self._owned_by(host) - {uuid})

    async def replace(self, host: str, uuids: Collection[str]) -> None:
        async with self._writing:
            await self._change(host, set(uuids))

    def _owned_by(self, host: str) -> set[str]:
        return {gpu.uuid for gpu in self._chassis.gpus_on(host)}

    async def _change(self, host: str, wanted: set[str]) -> None:
        owned = self._owned_by(host)
        leaving, joining = sorted(owned - wanted), sorted(wanted - owned)
        # Check all before any delay: a refused write then changes nothing, and a detach that
        # starts too early is caught even if the host lets go while it runs.
        for uuid in leaving:
            self._chassis.check_detach(uuid)
        for uuid in joining:
            self._chassis.check_attach(uuid, host)

        for uuid in leaving:
            await self._sleep(self._detach_s)
            self._chassis.detach(uuid)
        for uuid in joining:
            await self._sleep(self._attach_s)
            self._chassis.attach(uuid, host)
