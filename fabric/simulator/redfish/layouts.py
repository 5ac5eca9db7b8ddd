"""The two ways in which Redfish shows who has which GPU: zones, and composed systems."""

import zlib
from functools import partial

from gputide.fabric.simulator.chassis import SimulatedGpu
from gputide.fabric.simulator.options import SimulatorOptions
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
from gputide.fabric.simulator.redfish.fabric import FABRIC, FABRICS, endpoint_uri, fabric_tree
from gputide.fabric.simulator.switch import Switch

ZONES = f"{FABRIC}/Zones"
SYSTEMS = f"{ROOT}/Systems"
COMPOSITION = f"{ROOT}/CompositionService"
BLOCKS = f"{COMPOSITION}/ResourceBlocks"


class Layout:
    """Each host has a holder, which lists a member for the host itself and one for each GPU."""

    holder_kind: str
    member_kind: str
    holders_uri: str
    listing_uri: str  # the collection that shows the owners
    root_links: Resource
    host_names: dict[str, str]  # by the simulator's own names
    own_members: dict[str, str]  # by host
    gpu_members: dict[str, str]  # by UUID
    tree: Tree

    def __init__(self, switch: Switch, options: SimulatorOptions) -> None:
        self._chassis = switch.chassis
        self._options = options

    def holder_uri(self, host: str) -> str:
        return f"{self.holders_uri}/{self.host_names[host]}"

    def holder(self, host: str) -> Resource:
        uri = self.holder_uri(host)
        gpus = (self.gpu_members[gpu.uuid] for gpu in self._chassis.gpus_on(host))
        members = [self.own_members[host], *gpus]
        holder = resource(uri, self.holder_kind, Links={f"{self.member_kind}s": links(members)})
        if self._options.nec_quirks:
            return holder
        holder["@odata.etag"] = f'W/"{zlib.crc32(" ".join(members).encode()):08x}"'
        if not self._options.patch_only:
            names = (f"{self.holder_kind}.{verb}{self.member_kind}" for verb in ("Add", "Remove"))
            holder["Actions"] = {f"#{name}": {"target": f"{uri}/Actions/{name}"} for name in names}
        return holder

    def _holders(self) -> Tree:
        holders: Tree = {self.holder_uri(h): partial(self.holder, h) for h in self._chassis.hosts}
        return holders | fixed(collection(self.holders_uri, self.holder_kind, holders))


class Zones(Layout):
    holder_kind, member_kind = "Zone", "Endpoint"
    holders_uri = listing_uri = ZONES

    def __init__(self, switch: Switch, options: SimulatorOptions) -> None:
        super().__init__(switch, options)
        self.root_links = {"Fabrics": link(FABRICS)}
        self.host_names = {host: host for host in self._chassis.hosts}
        self.own_members = {host: endpoint_uri(host) for host in self._chassis.hosts}
        self.gpu_members = {gpu.uuid: endpoint_uri(gpu.id) for gpu in self._chassis.gpus}
        self.tree = fabric_tree(switch, Zones=link(ZONES)) | self._holders()

    def holder(self, host: str) -> Resource:
        return super().holder(host) | {"ZoneType": "ZoneOfEndpoints"}


class Composition(Layout):
    """With NEC's quirks it has that emulator's names, and neither UUIDs nor a fabric."""

    holder_kind, member_kind = "ComputerSystem", "ResourceBlock"
    holders_uri, listing_uri = SYSTEMS, BLOCKS

    def __init__(self, switch: Switch, options: SimulatorOptions) -> None:
        super().__init__(switch, options)
        self._nec = nec = options.nec_quirks
        self.root_links = {"Systems": link(SYSTEMS), "CompositionService": link(COMPOSITION)}
        self.host_names, self.own_members, self.gpu_members, self.tree = {}, {}, {}, {}
        if not nec:
            self.root_links["Fabrics"] = link(FABRICS)
            self.tree = fabric_tree(switch)
        for n, host in enumerate(self._chassis.hosts, 1):
            self.host_names[host] = f"System-{n}" if nec else host
            self.own_members[host] = uri = f"{BLOCKS}/ComputeBlock-{n}"
            self.tree[uri] = partial(self._block, uri, "Compute", host)
            self.tree |= fixed(resource(_processor_of(uri), "Processor", ProcessorType="CPU"))
        for n, gpu in enumerate(self._chassis.gpus, 1):
            uri = f"{BLOCKS}/DeviceBlock-{40 + n}" if nec else f"{BLOCKS}/{gpu.id}"
            self.gpu_members[gpu.uuid] = uri
            self.tree[uri] = partial(self._gpu_block, uri, gpu)
            self.tree |= fixed(self._gpu_processor(uri, gpu))
        blocks = [*self.own_members.values(), *self.gpu_members.values()]
        self.tree |= self._holders() | fixed(
            resource(COMPOSITION, "CompositionService", ResourceBlocks=link(BLOCKS)),
            collection(BLOCKS, "ResourceBlock", blocks),
        )

    def holder(self, host: str) -> Resource:
        system = super().holder(host)
        system["SystemType"] = "Physical" if self._nec else "Composed"
        if not self._nec:
            system["Links"]["Endpoints"] = links([endpoint_uri(host)])
        return system

    def _gpu_block(self, uri: str, gpu: SimulatedGpu) -> Resource:
        return self._block(uri, "Processor", gpu.host)

    def _block(self, uri: str, block_type: str, host: str | None) -> Resource:
        state = "Composed" if host and not self._nec else "Unused"
        return resource(
            uri,
            "ResourceBlock",
            ResourceBlockType=[] if self._nec else [block_type],
            CompositionStatus={"CompositionState": state},
            Processors=links([_processor_of(uri)]),
            Links={"ComputerSystems": links([self.holder_uri(host)] if host else [])},
        )

    def _gpu_processor(self, block_uri: str, gpu: SimulatedGpu) -> Resource:
        processor = resource(_processor_of(block_uri), "Processor", ProcessorType="GPU")
        if not self._nec:
            processor["UUID"] = gpu.uuid.removeprefix("GPU-")
            processor["Links"] = {"Endpoints": links([endpoint_uri(gpu.id)])}
        return processor


def _processor_of(block_uri: str) -> str:
    return f"{block_uri}/Processors/1"
