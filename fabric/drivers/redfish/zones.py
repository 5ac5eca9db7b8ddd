"""A Redfish fabric in which a host owns the GPUs that share its zone."""

from dataclasses import dataclass

import httpx

from gputide.fabric.drivers.base import ChassisSettings, Gpu, Inventory, nvidia_uuid
from gputide.fabric.drivers.redfish.client import RedfishClient
from gputide.fabric.drivers.redfish.common import DiscoveryCache, FarEnd, Membership, read_ports
from gputide.fabric.drivers.redfish.resources import Device, Endpoint, Fabric, Zone
from gputide.fabric.errors import ChassisError
from gputide.fabric.telemetry.readings import PortCounters

# Redfish has no entity type for a GPU, so a chassis may call it any of these.
GPU_ENTITY_TYPES = ("Processor", "DisplayController", "AccelerationFunction")
DISPLAY_CLASS = "0x03"  # PCI's base class of every NVIDIA GPU


@dataclass(frozen=True)
class _Topology:
    fabric: Fabric
    zones_uri: str
    hosts: dict[str, Endpoint]  # by id
    gpus: dict[str, Endpoint]  # by id
    uuids: dict[str, str | None]  # by id
    endpoint_keys: frozenset[str]  # of all that could be read, other devices included


class RedfishZones:
    """The `ProtocolAdapter` for zones. A GPU's id is that of its endpoint."""

    writes_are_independent = False  # A PATCH lists the host's other GPUs too.

    def __init__(
        self, settings: ChassisSettings, transport: httpx.AsyncBaseTransport | None
    ) -> None:
        self._client = RedfishClient(settings, transport)
        self._topology = DiscoveryCache(self._client, self._discover)
        self._membership = Membership(
            self._client, settings.form, Zone, "Zone", "Endpoint", settings.zone_body == "links"
        )
        self._zones_of: dict[str, list[Zone]] = {}

    async def inventory(self) -> Inventory:
        async with self._topology.current() as found:
            # Strictly, or a zone that could not be read would make its GPUs look free.
            zones = await self._client.members(found.zones_uri, Zone, strict=True)
        zones_with: dict[str, list[Zone]] = {}
        for zone in zones:
            if zone.zone_type != "Default":  # that one holds whatever is not zoned yet
                for key in {member.key for member in zone.members}:
                    zones_with.setdefault(key, []).append(zone)
        self._zones_of = {name: zones_with.get(host.key, []) for name, host in found.hosts.items()}
        gpus = (
            self._gpu(found, name, zones_with.get(gpu.key, [])) for name, gpu in found.gpus.items()
        )
        return Inventory(tuple(gpus), tuple(found.hosts))

    async def send(self, gpu: Gpu, host: str | None) -> str:
        async with self._topology.current() as found:
            endpoint = found.gpus.get(gpu.id)
        if endpoint is None:
            raise ChassisError("The chassis no longer lists it.")
        holder = host or gpu.host or ""
        zones = [
            zone for zone in self._zones_of.get(holder, []) if self._hosts_in([zone]) == [holder]
        ]
        if host is None:
            zones = [zone for zone in zones if endpoint.key in (each.key for each in zone.members)]
        if len(zones) != 1:
            raise ChassisError(
                f"{holder} needs exactly one zone that it shares with no other host; set that up "
                "on the chassis."
            )
        return await self._membership.change(zones[0], endpoint, joins=host is not None)

    async def ports(self) -> list[PortCounters]:
        async with self._topology.current() as found:
            ends = [(endpoint, FarEnd(host=name)) for name, endpoint in found.hosts.items()]
            ends += [(gpu, FarEnd(gpu=found.uuids[name])) for name, gpu in found.gpus.items()]
            far_ends = {
                link.key: far_end
                for endpoint, far_end in ends
                for link in (endpoint, *endpoint.links.connected_ports)
            }
            return await read_ports(self._client, [found.fabric], far_ends)

    async def aclose(self) -> None:
        await self._client.aclose()

    def _gpu(self, found: _Topology, name: str, zones: list[Zone]) -> Gpu:
        uuid, owners = found.uuids[name], self._hosts_in(zones)
        if len(owners) == 1:
            return Gpu(name, uuid, owners[0])
        if owners:
            return Gpu(name, uuid, None, f"it is zoned with {' and '.join(owners)}")
        for member in (member for zone in zones for member in zone.members):
            if member.key not in found.endpoint_keys:  # it may be a host
                return Gpu(name, uuid, None, f"it is zoned with {member.uri}, which is not listed")
        return Gpu(name, uuid, None)

    def _hosts_in(self, zones: list[Zone]) -> list[str]:
        uris = {zone.uri for zone in zones}
        return [host for host, its in self._zones_of.items() if any(z.uri in uris for z in its)]

    async def _discover(self) -> _Topology:
        root = await self._client.service_root()
        fabrics = await self._client.members(root.fabrics.uri, Fabric) if root.fabrics else []
        candidates = [
            (fabric, fabric.endpoints.uri, fabric.zones.uri)
            for fabric in fabrics
            if fabric.fabric_type in ("PCIe", None) and fabric.endpoints and fabric.zones
        ]
        if len(candidates) != 1:
            other = "try the redfish-composition driver, or " if root.composition_service else ""
            raise ChassisError(
                f"The service at {self._client.url} lists {len(candidates)} PCIe fabrics with "
                f"zones, and this driver needs exactly one; {other}check that it is the chassis's "
                "management address."
            )
        fabric, endpoints_uri, zones_uri = candidates[0]
        endpoints = await self._client.members(endpoints_uri, Endpoint)
        found = _Topology(fabric, zones_uri, {}, {}, {}, frozenset(each.key for each in endpoints))
        for endpoint in endpoints:
            if _is_host(endpoint):
                found.hosts[endpoint.id] = endpoint
            elif gpu := await self._gpu_behind(endpoint):
                found.gpus[endpoint.id] = endpoint
                found.uuids[endpoint.id] = gpu.uuid
        return found

    async def _gpu_behind(self, endpoint: Endpoint) -> Device | None:
        for entity in endpoint.connected_entities:
            pci_class = entity.entity_pci_id.class_code
            is_display = pci_class and pci_class.lower().startswith(DISPLAY_CLASS)
            if not (is_display or entity.entity_type in GPU_ENTITY_TYPES):
                continue
            device = await self._client.get_if_readable(entity.entity_link, Device) or Device()
            kind = device.processor_type
            if kind == "GPU" if kind else (is_display or not pci_class):
                names = [
                    identifier.durable_name
                    for identifier in (*entity.identifiers, *endpoint.identifiers)
                    if identifier.durable_name_format == "UUID"
                ]
                return Device(next(filter(None, map(nvidia_uuid, [device.uuid, *names])), None))
        return None


def _is_host(endpoint: Endpoint) -> bool:
    return any(
        entity.entity_type == "RootComplex" or entity.entity_role == "Initiator"
        for entity in endpoint.connected_entities
    )
