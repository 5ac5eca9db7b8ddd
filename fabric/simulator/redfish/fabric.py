"""The PCIe fabric: an endpoint and a switch port for each host and each GPU."""

from functools import partial

from gputide.fabric.simulator.redfish.documents import (
    ROOT,
    Resource,
    Tree,
    collection,
    fixed,
    link,
    links,
    resource,
)
from gputide.fabric.simulator.switch import Switch

FABRICS = f"{ROOT}/Fabrics"
FABRIC = f"{FABRICS}/PCIe"
ENDPOINTS = f"{FABRIC}/Endpoints"
SWITCHES = f"{FABRIC}/Switches"
SWITCH = f"{SWITCHES}/switch-1"
PORTS = f"{SWITCH}/Ports"

LANE_GBPS = 16  # PCIe 4.0, as an A100 has


def endpoint_uri(name: str) -> str:
    return f"{ENDPOINTS}/{name}"


def fabric_tree(switch: Switch, **more_of_the_fabric: object) -> Tree:
    collections = {"Endpoints": link(ENDPOINTS), "Switches": link(SWITCHES)}
    tree = fixed(
        collection(FABRICS, "Fabric", [FABRIC]),
        resource(FABRIC, "Fabric", FabricType="PCIe", **collections, **more_of_the_fabric),
        collection(ENDPOINTS, "Endpoint", map(endpoint_uri, switch.ports)),
        *(_endpoint(host, "RootComplex", "Initiator") for host in switch.chassis.hosts),
        *(
            _endpoint(gpu.id, "Processor", "Target") | _identified_by(gpu.uuid)
            for gpu in switch.chassis.gpus
        ),
        collection(SWITCHES, "Switch", [SWITCH]),
        resource(SWITCH, "Switch", SwitchType="PCIe", Ports=link(PORTS)),
        collection(PORTS, "Port", (f"{PORTS}/{name}" for name in switch.ports)),
    )
    for name in switch.ports:
        tree[f"{PORTS}/{name}"] = partial(_port, switch, name)
        tree[f"{PORTS}/{name}/Metrics"] = partial(_metrics, switch, name)
    return tree


def _endpoint(name: str, entity_type: str, role: str) -> Resource:
    entity = {"EntityType": entity_type, "EntityRole": role}
    return resource(
        endpoint_uri(name), "Endpoint", EndpointProtocol="PCIe", ConnectedEntities=[entity]
    )


def _identified_by(uuid: str) -> Resource:
    return {
        "Identifiers": [{"DurableNameFormat": "UUID", "DurableName": uuid.removeprefix("GPU-")}]
    }


def _port(switch: Switch, name: str) -> Resource:
    port = switch.ports[name]
    width = port.width if port.link_up else 0
    return resource(
        f"{PORTS}/{name}",
        "Port",
        PortProtocol="PCIe",
        PortType="UpstreamPort" if name in switch.chassis.hosts else "DownstreamPort",
        LinkStatus="LinkUp" if port.link_up else "LinkDown",
        ActiveWidth=width,
        CurrentSpeedGbps=width * LANE_GBPS,
        Metrics=link(f"{PORTS}/{name}/Metrics"),
        Links={"AssociatedEndpoints": links([endpoint_uri(name)])},
    )


def _metrics(switch: Switch, name: str) -> Resource:
    port = switch.ports[name]
    return resource(
        f"{PORTS}/{name}/Metrics",
        "PortMetrics",
        RXBytes=port.rx_bytes,
        TXBytes=port.tx_bytes,
        PCIeErrors={"CorrectableErrorCount": port.errors, "ReplayCount": port.replays},
    )
