"""Switch ports and their counters. A chassis may leave out any part of this."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from msgspec import Struct, field

from gputide.fabric.drivers.redfish.client import RedfishClient
from gputide.fabric.drivers.redfish.resources import Fabric, Link, Resource
from gputide.fabric.telemetry.readings import PortCounters


@dataclass(frozen=True)
class FarEnd:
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
        """One kind or the other, as both may count the same error."""
        pcie = self.pcie
        total = _sum(
            [pcie.correctable_error_count, pcie.non_fatal_error_count, pcie.fatal_error_count]
        )
        return _sum([self.rx_errors, self.tx_errors]) if total is None else total


async def read_ports(
    client: RedfishClient, fabrics: Iterable[Fabric], far_ends: Mapping[str, FarEnd]
) -> list[PortCounters]:
    """`far_ends` is keyed by the link of a port, or of the endpoint that it leads to."""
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
