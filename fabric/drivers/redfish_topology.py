"""The part of a Redfish fabric that moves do not change: which endpoints are hosts, and GPUs."""

from collections.abc import Iterable
from dataclasses import dataclass

from gputide.fabric.drivers.redfish_client import RedfishClient
from gputide.fabric.drivers.redfish_resources import Device, Endpoint, Fabric, Identifier
from gputide.fabric.errors import ChassisError

# Redfish has no entity type for a GPU, so a chassis may call it any of these.
GPU_ENTITY_TYPES = ("Processor", "DisplayController", "AccelerationFunction")


@dataclass(frozen=True)
class Topology:
    zones_uri: str
    hosts: dict[str, Endpoint]  # by id
    gpus: dict[str, Endpoint]  # by UUID
    endpoint_uris: frozenset[str]  # all of them, other devices included


async def discover_topology(client: RedfishClient) -> Topology:
    endpoints_uri, zones_uri = await _find_pcie_fabric(client)
    endpoints = await client.members(endpoints_uri, Endpoint)
    hosts, gpus = {}, {}
    for endpoint in endpoints:
        if _is_host(endpoint):
            hosts[endpoint.id] = endpoint
        elif uuid := await _gpu_uuid(client, endpoint):
            gpus[uuid] = endpoint
    return Topology(zones_uri, hosts, gpus, frozenset(endpoint.uri for endpoint in endpoints))


async def _find_pcie_fabric(client: RedfishClient) -> tuple[str, str]:
    """The URIs of its endpoints and of its zones."""
    root = await client.service_root()
    fabrics = await client.members(root.fabrics.uri, Fabric) if root.fabrics else []
    found = [
        (fabric.endpoints.uri, fabric.zones.uri)
        for fabric in fabrics
        if fabric.fabric_type in ("PCIe", None) and fabric.endpoints and fabric.zones
    ]
    if len(found) != 1:
        raise ChassisError(
            f"The service at {client.url} lists {len(found)} PCIe fabrics with zones, and this "
            "driver needs exactly one; check that it is the chassis's management address."
        )
    return found[0]


def _is_host(endpoint: Endpoint) -> bool:
    return any(
        entity.entity_type == "RootComplex" or entity.entity_role == "Initiator"
        for entity in endpoint.connected_entities
    )


async def _gpu_uuid(client: RedfishClient, endpoint: Endpoint) -> str | None:
    """None for any other device, and for a GPU with no UUID, which no host could recognise."""
    for entity in endpoint.connected_entities:
        if entity.entity_type not in GPU_ENTITY_TYPES:
            continue
        link = entity.entity_link
        device = await client.get(link.uri, Device) if link else Device()
        uuid = device.uuid or _first_uuid([*entity.identifiers, *endpoint.identifiers])
        if uuid and device.processor_type in ("GPU", None):
            return "GPU-" + uuid.lower().removeprefix("gpu-")
    return None


def _first_uuid(identifiers: Iterable[Identifier]) -> str | None:
    return next((i.durable_name for i in identifiers if i.durable_name_format == "UUID"), None)
