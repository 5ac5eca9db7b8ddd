"""The pieces that Redfish resources are made of."""

from collections.abc import Callable, Iterable
from typing import Any

Resource = dict[str, Any]
# By path. A resource is built when it is read, so that a read costs only what it returns.
Tree = dict[str, Callable[[], Resource]]

ROOT = "/redfish/v1"

VERSIONS = {
    "CompositionService": "v1_2_3",
    "ComputerSystem": "v1_27_0",
    "Endpoint": "v1_8_2",
    "Fabric": "v1_4_0",
    "Port": "v1_18_0",
    "PortMetrics": "v1_8_1",
    "Processor": "v1_22_0",
    "ResourceBlock": "v1_4_3",
    "ServiceRoot": "v1_20_0",
    "Session": "v1_8_0",
    "Switch": "v1_11_0",
    "Task": "v1_7_4",
    "Zone": "v1_6_3",
}


def resource(uri: str, kind: str, **properties: object) -> Resource:
    name = uri.rpartition("/")[2]
    return {
        "@odata.id": uri,
        "@odata.type": f"#{kind}.{VERSIONS[kind]}.{kind}",
        "Id": name,
        "Name": f"Simulated {kind} {name}",
        **properties,
    }


def collection(uri: str, kind: str, members: Iterable[str]) -> Resource:
    listed = links(members)
    return {
        "@odata.id": uri,
        "@odata.type": f"#{kind}Collection.{kind}Collection",
        "Name": f"Simulated {kind} collection",
        "Members@odata.count": len(listed),
        "Members": listed,
    }


def fixed(*resources: Resource) -> Tree:
    return {each["@odata.id"]: each.copy for each in resources}


def link(uri: str) -> Resource:
    return {"@odata.id": uri}


def links(uris: Iterable[str]) -> list[Resource]:
    return [link(uri) for uri in uris]
