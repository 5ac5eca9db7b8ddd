"""The parts of DMTF's Redfish schemas that the drivers read. Other properties are ignored."""

from typing import Any

from msgspec import Struct, field


class Link(Struct):
    uri: str = field(name="@odata.id")


class Page(Struct):
    """One page of a collection. Each member is a link or, if expanded, the whole resource."""

    members: list[dict[str, Any]] = field(name="Members")
    next_uri: str | None = field(name="Members@odata.nextLink", default=None)


class ExpandQuery(Struct, rename="pascal"):
    no_links: bool = False  # whether `$expand=.` is supported


class ProtocolFeatures(Struct, rename="pascal"):
    expand_query: ExpandQuery = field(default_factory=ExpandQuery)


class ServiceRoot(Struct, rename="pascal"):
    fabrics: Link | None = None
    protocol_features_supported: ProtocolFeatures = field(default_factory=ProtocolFeatures)


class Fabric(Struct, rename="pascal"):
    id: str
    fabric_type: str | None = None
    endpoints: Link | None = None
    zones: Link | None = None


class Identifier(Struct, rename="pascal"):
    durable_name: str | None = None
    durable_name_format: str | None = None


class ConnectedEntity(Struct, rename="pascal"):
    entity_type: str | None = None
    entity_role: str | None = None
    entity_link: Link | None = None
    identifiers: list[Identifier] = field(default_factory=list)


class Endpoint(Link, rename="pascal"):
    id: str
    connected_entities: list[ConnectedEntity] = field(default_factory=list)
    identifiers: list[Identifier] = field(default_factory=list)


class Device(Struct):
    """What an endpoint leads to: a Processor or a PCIeDevice."""

    uuid: str | None = field(name="UUID", default=None)
    processor_type: str | None = field(name="ProcessorType", default=None)


class Action(Struct):
    target: str


class ZoneActions(Struct):
    add_endpoint: Action | None = field(name="#Zone.AddEndpoint", default=None)
    remove_endpoint: Action | None = field(name="#Zone.RemoveEndpoint", default=None)


class ZoneLinks(Struct, rename="pascal"):
    endpoints: list[Link] = field(default_factory=list)


class Zone(Link, rename="pascal"):
    links: ZoneLinks = field(default_factory=ZoneLinks)
    actions: ZoneActions = field(default_factory=ZoneActions)

    @property
    def members(self) -> list[str]:
        return [link.uri for link in self.links.endpoints]


class Message(Struct, rename="pascal"):
    message_id: str = ""
    message: str = ""


class Error(Struct):
    message: str = ""
    details: list[Message] = field(name="@Message.ExtendedInfo", default_factory=list)


class ErrorReply(Struct):
    error: Error
