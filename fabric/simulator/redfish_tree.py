"""The simulated chassis as Redfish resources: one PCIe fabric, with a zone for each host."""

from typing import Any

from gputide.fabric.simulator.chassis import SimulatedChassis, SimulatedGpu

Resource = dict[str, Any]

ROOT = "/redfish/v1"
FABRICS = f"{ROOT}/Fabrics"
FABRIC = f"{FABRICS}/PCIe"
ENDPOINTS = f"{FABRIC}/Endpoints"
ZONES = f"{FABRIC}/Zones"
SESSIONS = f"{ROOT}/SessionService/Sessions"


def endpoint_uri(name: str) -> str:
    return f"{ENDPOINTS}/{name}"


def read(chassis: SimulatedChassis, path: str, *, expand: bool) -> Resource | None:
    """The resource at a path, if any. `expand` puts a collection's members in place of links."""
    tree = _tree(chassis)
    resource = tree.get(path.removesuffix("/"))
    if resource and expand and "Members" in resource:
        return {**resource, "Members": [tree[link["@odata.id"]] for link in resource["Members"]]}
    return resource


def _tree(chassis: SimulatedChassis) -> dict[str, Resource]:
    fabric = _fabric()
    endpoints = [*map(_host_endpoint, chassis.hosts), *map(_gpu_endpoint, chassis.gpus)]
    zones = [_zone(host, chassis.gpus_on(host)) for host in chassis.hosts]
    resources = [
        _service_root(),
        _collection(SESSIONS, "Session", []),  # the schema requires it, though nobody logs in
        _collection(FABRICS, "Fabric", [fabric]),
        _collection(ENDPOINTS, "Endpoint", endpoints),
        _collection(ZONES, "Zone", zones),
        fabric,
        *endpoints,
        *zones,
    ]
    return {"/redfish": {"v1": f"{ROOT}/"}} | {each["@odata.id"]: each for each in resources}


def _service_root() -> Resource:
    return {
        **_header(ROOT, "ServiceRoot", "v1_20_0", "Simulated PCIe chassis"),
        "Id": "RootService",
        "Vendor": "gputide",
        "ProtocolFeaturesSupported": {"ExpandQuery": {"NoLinks": True}},
        "Fabrics": _link(FABRICS),
        "Links": {"Sessions": _link(SESSIONS)},
    }


def _fabric() -> Resource:
    return {
        **_header(FABRIC, "Fabric", "v1_4_0", "Simulated PCIe fabric"),
        "FabricType": "PCIe",
        "Endpoints": _link(ENDPOINTS),
        "Zones": _link(ZONES),
    }


def _host_endpoint(host: str) -> Resource:
    return _endpoint(host, "RootComplex", "Initiator")


def _gpu_endpoint(gpu: SimulatedGpu) -> Resource:
    return {
        **_endpoint(gpu.id, "Processor", "Target"),
        "Identifiers": [
            {"DurableNameFormat": "UUID", "DurableName": gpu.uuid.removeprefix("GPU-")}
        ],
    }


def _endpoint(name: str, entity_type: str, role: str) -> Resource:
    return {
        **_header(endpoint_uri(name), "Endpoint", "v1_8_2", f"Simulated {name}"),
        "EndpointProtocol": "PCIe",
        "ConnectedEntities": [{"EntityType": entity_type, "EntityRole": role}],
    }


def _zone(host: str, gpus: list[SimulatedGpu]) -> Resource:
    uri = f"{ZONES}/{host}"
    members = [host, *(gpu.id for gpu in gpus)]
    return {
        **_header(uri, "Zone", "v1_6_3", f"Simulated zone of {host}"),
        "ZoneType": "ZoneOfEndpoints",
        "Links": {"Endpoints": [_link(endpoint_uri(name)) for name in members]},
        "Actions": {
            "#Zone.AddEndpoint": {"target": f"{uri}/Actions/Zone.AddEndpoint"},
            "#Zone.RemoveEndpoint": {"target": f"{uri}/Actions/Zone.RemoveEndpoint"},
        },
    }


def _collection(uri: str, kind: str, members: list[Resource]) -> Resource:
    return {
        "@odata.id": uri,
        "@odata.type": f"#{kind}Collection.{kind}Collection",
        "Name": f"Simulated {kind.lower()}s",
        "Members@odata.count": len(members),
        "Members": [_link(member["@odata.id"]) for member in members],
    }


def _header(uri: str, kind: str, version: str, name: str) -> Resource:
    return {
        "@odata.id": uri,
        "@odata.type": f"#{kind}.{version}.{kind}",
        "Id": uri.rpartition("/")[2],
        "Name": name,
    }


def _link(uri: str) -> Resource:
    return {"@odata.id": uri}
