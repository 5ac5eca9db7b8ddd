"""A Redfish composition service, in which a system owns the resource blocks that it lists."""

from dataclasses import dataclass, field

import httpx

from gputide.fabric.drivers.base import ChassisSettings, Gpu, Inventory, nvidia_uuid
from gputide.fabric.drivers.redfish.client import RedfishClient
from gputide.fabric.drivers.redfish.common import DiscoveryCache, FarEnd, Membership, read_ports
from gputide.fabric.drivers.redfish.resources import (
    Block,
    CompositionService,
    Device,
    Fabric,
    Link,
    System,
)
from gputide.fabric.errors import ChassisError
from gputide.fabric.telemetry.readings import PortCounters

# The only block states that are believed: NEC's emulator says `Unused` whoever has the block.
UNSETTLED_STATES = ("Composing", "Failed", "Unavailable")


@dataclass(frozen=True)
class _GpuBlock:
    link: Block
    gpus: list[Device]

    @property
    def uuid(self) -> str | None:
        return nvidia_uuid(self.gpus[0].uuid) if len(self.gpus) == 1 else None


@dataclass(frozen=True)
class _Topology:
    blocks_uri: str
    systems_uri: str
    fabrics: Link | None
    hosts: dict[str, System]  # by id
    blocks: dict[str, _GpuBlock] = field(default_factory=dict)  # by id


class RedfishComposition:
    """The `ProtocolAdapter` for composition. A GPU's id is that of its block."""

    writes_are_independent = False  # A PATCH lists the host's other GPUs too.

    def __init__(
        self, settings: ChassisSettings, transport: httpx.AsyncBaseTransport | None
    ) -> None:
        self._client = RedfishClient(settings, transport)
        self._topology = DiscoveryCache(self._client, self._discover)
        self._membership = Membership(
            self._client, settings.form, System, "ComputerSystem", "ResourceBlock"
        )

    async def inventory(self) -> Inventory:
        async with self._topology.current() as found:
            blocks = await self._read_gpu_blocks(found)
            systems = []
            if any(block.links.computer_systems is None for block in blocks.values()):
                systems = await self._client.members(found.systems_uri, System, strict=True)
        hosts = {system.key: name for name, system in found.hosts.items()}
        gpus = (
            _gpu(known, blocks.get(name), hosts, systems) for name, known in found.blocks.items()
        )
        return Inventory(tuple(gpus), tuple(found.hosts))

    async def send(self, gpu: Gpu, host: str | None) -> str:
        async with self._topology.current() as found:
            system, block = found.hosts.get(host or gpu.host or ""), found.blocks.get(gpu.id)
        if system is None or block is None:
            raise ChassisError("The chassis no longer lists it, or its host.")
        return await self._membership.change(system, block.link, joins=host is not None)

    async def ports(self) -> list[PortCounters]:
        async with self._topology.current() as found:
            if found.fabrics is None:
                return []
            ends = [(system.links, FarEnd(host=name)) for name, system in found.hosts.items()]
            ends += [(each.gpus[0].links, FarEnd(gpu=each.uuid)) for each in found.blocks.values()]
            far_ends = {link.key: end for links, end in ends for link in links.endpoints or ()}
            fabrics = await self._client.members(found.fabrics.uri, Fabric)
            return await read_ports(self._client, fabrics, far_ends)

    async def aclose(self) -> None:
        await self._client.aclose()

    async def _read_gpu_blocks(self, found: _Topology) -> dict[str, Block]:
        """Reads the GPUs' blocks: in one request if the collection expands, or else one by one."""
        blocks = {}
        if self._client.can_expand:
            listed = await self._client.members(found.blocks_uri, Block)
            blocks = {block.id: block for block in listed if block.id in found.blocks}
        for name in [name for name in found.blocks if name not in blocks]:
            if block := await self._client.get_if_readable(found.blocks[name].link, Block):
                blocks[name] = block
        return blocks

    async def _discover(self) -> _Topology:
        client = self._client
        root = await client.service_root()
        blocks = root.resource_blocks
        if root.composition_service and not blocks:
            service = await client.get(root.composition_service.uri, CompositionService)
            blocks = service.resource_blocks
        if not (blocks and root.systems):
            other = "try the redfish-zones driver, or " if root.fabrics else ""
            raise ChassisError(
                f"The service at {client.url} does not list both systems and resource blocks; "
                f"{other}check that it is the chassis's management address."
            )
        hosts = {system.id: system for system in await client.members(root.systems.uri, System)}
        found = _Topology(blocks.uri, root.systems.uri, root.fabrics, hosts)
        for block in await client.members(blocks.uri, Block):
            processors = [await client.get_if_readable(link, Device) for link in block.processors]
            gpus = [each for each in processors if each and each.processor_type == "GPU"]
            # A GPU in a block with anything else, such as a host's own CPU, cannot move alone.
            if gpus and len(gpus) == len(processors):
                found.blocks[block.id] = _GpuBlock(block, gpus)
        return found


def _gpu(
    known: _GpuBlock, block: Block | None, hosts: dict[str, str], systems: list[System]
) -> Gpu:
    def odd(problem: str) -> Gpu:
        return Gpu(known.link.id, known.uuid, None, problem)

    if block is None:
        return odd("its block cannot be read")
    owners: list[Link] = block.links.computer_systems or [
        system for system in systems if block.key in (member.key for member in system.members)
    ]
    names = sorted({hosts.get(owner.key, owner.uri) for owner in owners})
    if (state := block.composition_status.composition_state) in UNSETTLED_STATES:
        return odd(f"its block is in the state {state}")
    if len(names) > 1:
        return odd(f"it is composed into {' and '.join(names)}")
    if owners and owners[0].key not in hosts:
        return odd(f"it belongs to {names[0]}, which is not among the systems")
    if len(known.gpus) > 1:
        return odd(f"its block has {len(known.gpus)} GPUs, which can only move together")
    return Gpu(block.id, known.uuid, next(iter(names), None))
