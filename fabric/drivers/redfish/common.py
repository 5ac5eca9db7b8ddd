"""What both Redfish drivers share: cached discovery, membership changes, and port counters."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from msgspec import Struct, field

from gputide.fabric.drivers.redfish.client import RedfishClient
from gputide.fabric.drivers.redfish.resources import Fabric, Holder, Link, Resource
from gputide.fabric.errors import ChassisError, StaleETagError
from gputide.fabric.telemetry.readings import PortCounters

Found = TypeVar("Found")

FRESH_FOR_S = 60


class DiscoveryCache(Generic[Found]):
    """Caches the chassis's hosts and devices, so that an inventory costs few requests.

    A survey that met a server error may lack a device, and is used only once.
    """

    def __init__(self, client: RedfishClient, discover: Callable[[], Awaitable[Found]]) -> None:
        self._client = client
        self._discover = discover
        self._found: Found | None = None
        self._expires_s = 0.0
        self._discovering = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def current(self) -> AsyncIterator[Found]:
        clock = asyncio.get_running_loop().time
        async with self._discovering:
            if self._found is None or clock() >= self._expires_s:
                errors_before = self._client.server_errors
                self._found = await self._discover()
                is_whole = self._client.server_errors == errors_before
                self._expires_s = clock() + (FRESH_FOR_S if is_whole else 0)
            found = self._found
        try:
            yield found
        except ChassisError:
            self._found = None  # the chassis may come back from a restart with other devices
            raise


@dataclass(frozen=True)
class Membership:
    """Adds a device to a zone or a system, or removes it: by action, or by PATCH of the list."""

    client: RedfishClient
    form: str  # chassis.form
    kind: type[Holder]
    # The schemas' names, from which those of the actions and their parameters are made.
    holder_name: str
    member_name: str
    under_links: bool = True

    async def change(self, holder_link: Link, member: Link, *, joins: bool) -> str:
        # Read afresh, or the PATCH would undo what someone else has changed since the inventory.
        holder = await self.client.get(holder_link.uri, self.kind)
        try:
            return await self._write(holder_link, holder, member, joins=joins)
        except StaleETagError:
            if not (holder.etag or "").startswith("W/"):
                raise
        # Some controllers hand out a weak ETag, and accept only its strong form.
        holder.etag = (holder.etag or "").removeprefix("W/")
        return await self._write(holder_link, holder, member, joins=joins)

    async def _write(self, holder_link: Link, holder: Holder, member: Link, *, joins: bool) -> str:
        action = f"{self.holder_name}.{'Add' if joins else 'Remove'}{self.member_name}"
        target = holder.target_of(action)
        if target and self.form != "patch":
            parameters: dict[str, object] = {self.member_name: {"@odata.id": member.uri}}
            if holder.etag:
                parameters[f"{self.holder_name}ETag"] = holder.etag
            return await self.client.write("POST", target, parameters)
        if self.form == "action":
            raise ChassisError(
                f"chassis.form is action, but {holder.id} advertises no {action}; set it to auto."
            )
        members = [each for each in holder.members if each.key != member.key]
        if joins:
            members.append(member)
        listed = {f"{self.member_name}s": [{"@odata.id": each.uri} for each in members]}
        body = {"Links": listed} if self.under_links else listed
        return await self.client.write("PATCH", holder_link.uri, body, holder.etag)


@dataclass(frozen=True)
class FarEnd:
    """The host or GPU that a switch port leads to."""

    host: str | None = None
    gpu: str | None = None


class _Switch(Resource, rename="pascal"):
    ports: Link | None = None


class _Port(Resource, rename="pascal"):
    link_status: str | None = None
    active_width: int | None = None
    current_speed_gbps: float | None = None
    metrics: Link | None = None


class _PcieErrors(Struct, rename="pascal"):
    correctable_error_count: int | None = None
    non_fatal_error_count: int | None = None
    fatal_error_count: int | None = None
    replay_count: int | None = None


class _Metrics(Struct):
    rx_bytes: int | None = field(name="RXBytes", default=None)
    tx_bytes: int | None = field(name="TXBytes", default=None)
    rx_errors: int | None = field(name="RXErrors", default=None)
    tx_errors: int | None = field(name="TXErrors", default=None)
    pcie: _PcieErrors = field(name="PCIeErrors", default_factory=_PcieErrors)

    @property
    def errors(self) -> int | None:
        """The PCIe errors, or else the RX and TX errors: both may count the same error."""
        pcie = self.pcie
        total = _sum(
            [pcie.correctable_error_count, pcie.non_fatal_error_count, pcie.fatal_error_count]
        )
        return _sum([self.rx_errors, self.tx_errors]) if total is None else total


async def read_ports(
    client: RedfishClient, fabrics: Iterable[Fabric], far_ends: Mapping[str, FarEnd]
) -> list[PortCounters]:
    """Reads the switch ports and their counters, any of which a chassis may leave out.

    `far_ends` is keyed by the link of a port, or of the endpoint that it leads to.
    """
    ports = []
    for switches in filter(None, (fabric.switches for fabric in fabrics)):
        for switch in await client.members(switches.uri, _Switch):
            for port in await client.members(switch.ports.uri, _Port) if switch.ports else ():
                metrics = await client.get_if_readable(port.metrics, _Metrics) or _Metrics()
                keys = [link.key for link in (port, *port.links.associated_endpoints)]
                far_end = next((far_ends[key] for key in keys if key in far_ends), FarEnd())
                ports.append(_counters(f"{switch.id}:{port.id}", port, metrics, far_end))
    return ports


def _counters(name: str, port: _Port, metrics: _Metrics, far_end: FarEnd) -> PortCounters:
    return PortCounters(
        id=name,
        host=far_end.host,
        gpu=far_end.gpu,
        link_up=port.link_status == "LinkUp" if port.link_status else None,
        width=port.active_width,
        speed_gbps=port.current_speed_gbps,
        rx_bytes=metrics.rx_bytes,
        tx_bytes=metrics.tx_bytes,
        errors=metrics.errors,
        replays=metrics.pcie.replay_count,
    )


def _sum(counts: list[int | None]) -> int | None:
    known = [count for count in counts if count is not None]
    return sum(known) if known else None
