"""The driver for a Redfish fabric in which a host owns the GPUs that share its zone."""

import asyncio
from collections.abc import Awaitable
from dataclasses import dataclass

import httpx

from gputide.fabric.drivers.base import Gpu, Inventory
from gputide.fabric.drivers.redfish_client import RedfishClient
from gputide.fabric.drivers.redfish_resources import Zone
from gputide.fabric.drivers.redfish_topology import Topology, discover_topology
from gputide.fabric.errors import ChassisError
from gputide.fabric.telemetry.readings import PortCounters


@dataclass(frozen=True)
class _Zoning:
    """One reading of the zones, and what it says about ownership."""

    topology: Topology
    zones: list[Zone]

    def inventory(self) -> Inventory:
        gpus = (Gpu(gpu.id, uuid, self._owner(uuid)) for uuid, gpu in self.topology.gpus.items())
        return Inventory(tuple(gpus), tuple(self.topology.hosts))

    def zones_with(self, endpoint_uri: str) -> list[Zone]:
        return [zone for zone in self.zones if endpoint_uri in zone.members]

    def zone_of_host(self, host: str) -> Zone:
        if host not in self.topology.hosts:
            known = ", ".join(self.topology.hosts) or "none"
            raise ChassisError(f"The chassis has no host {host}; it lists {known}.")
        zones = self.zones_with(self.topology.hosts[host].uri)
        if len(zones) != 1 or self._hosts_in(zones[0]) != [host]:
            raise ChassisError(
                f"{host} needs exactly one zone, shared with no other host; set that up on the "
                "chassis."
            )
        return zones[0]

    def has_unknown_endpoints(self) -> bool:
        return not all(self.topology.endpoint_uris.issuperset(zone.members) for zone in self.zones)

    def _hosts_in(self, zone: Zone) -> list[str]:
        members = zone.members
        return [host for host, endpoint in self.topology.hosts.items() if endpoint.uri in members]

    def _owner(self, gpu_uuid: str) -> str | None:
        gpu = self.topology.gpus[gpu_uuid]
        owners = {host for zone in self.zones_with(gpu.uri) for host in self._hosts_in(zone)}
        if len(owners) > 1:
            raise ChassisError(
                f"The chassis zones {gpu.id} with {' and '.join(sorted(owners))}, but a GPU has "
                "one owner; correct the zones on the chassis."
            )
        return next(iter(owners), None)


class RedfishZonesDriver:
    """A ChassisDriver. It finds the endpoints once, and after that reads only the zones."""

    def __init__(self, url: str, transport: httpx.AsyncBaseTransport | None = None) -> None:
        self._client = RedfishClient(url, transport)
        self._topology: Topology | None = None
        self._writing = asyncio.Lock()

    async def inventory(self) -> Inventory:
        return (await self._read()).inventory()

    async def attach(self, gpu_uuid: str, host: str) -> None:
        async with self._writing:
            zoning = await self._read()
            gpu = zoning.inventory().gpu(gpu_uuid)
            zone = zoning.zone_of_host(host)
            if gpu.host == host:
                return
            if gpu.host is not None:
                raise ChassisError(
                    f"{gpu.id} belongs to {gpu.host}, and a GPU has one owner; "
                    f"detach it before attaching it to {host}."
                )
            await self._write(self._add(zone, zoning.topology.gpus[gpu_uuid].uri), gpu, host)

    async def detach(self, gpu_uuid: str) -> None:
        async with self._writing:
            zoning = await self._read()
            gpu = zoning.inventory().gpu(gpu_uuid)
            if gpu.host is None:
                return
            zone = zoning.zone_of_host(gpu.host)
            await self._write(self._remove(zone, zoning.topology.gpus[gpu_uuid].uri), gpu, None)

    async def ports(self) -> list[PortCounters]:
        return []

    async def aclose(self) -> None:
        await self._client.aclose()

    async def _read(self) -> _Zoning:
        if self._topology is not None:
            try:
                zoning = await self._read_zones(self._topology)
            except ChassisError:
                self._topology = None  # it may come back from a restart with other devices
                raise
            if not zoning.has_unknown_endpoints():
                return zoning
        self._topology = await discover_topology(self._client)
        return await self._read_zones(self._topology)

    async def _read_zones(self, topology: Topology) -> _Zoning:
        return _Zoning(topology, await self._client.members(topology.zones_uri, Zone))

    async def _write(self, request: Awaitable[None], gpu: Gpu, wanted_host: str | None) -> None:
        """Send it once, then believe the zones rather than the reply."""
        try:
            await request
            reply = "The chassis accepted the request."
        except ChassisError as error:
            reply = str(error)
        found_host = (await self.inventory()).gpu(gpu.id).host
        if found_host != wanted_host:
            wanted = f"attached to {wanted_host}" if wanted_host else "detached"
            found = f"on {found_host}" if found_host else "free"
            raise ChassisError(f"{gpu.id} was not {wanted}: it is {found}. {reply}")

    async def _add(self, zone: Zone, endpoint_uri: str) -> None:
        if action := zone.actions.add_endpoint:
            await self._client.post(action.target, {"Endpoint": {"@odata.id": endpoint_uri}})
        else:
            await self._set_members(zone, [*zone.members, endpoint_uri])

    async def _remove(self, zone: Zone, endpoint_uri: str) -> None:
        if action := zone.actions.remove_endpoint:
            await self._client.post(action.target, {"Endpoint": {"@odata.id": endpoint_uri}})
        else:
            await self._set_members(zone, [uri for uri in zone.members if uri != endpoint_uri])

    async def _set_members(self, zone: Zone, endpoint_uris: list[str]) -> None:
        links = [{"@odata.id": uri} for uri in endpoint_uris]
        await self._client.patch(zone.uri, {"Links": {"Endpoints": links}})
