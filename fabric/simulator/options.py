"""How a simulated chassis behaves."""

from dataclasses import dataclass, field
from typing import Literal

from gputide.fabric.simulator.faults import Faults

ChassisProtocol = Literal["redfish-zones", "redfish-composition", "h3"]


@dataclass(frozen=True)
class SimulatorOptions:
    protocol: ChassisProtocol = "redfish-zones"
    measured_delays: bool = False
    faults: Faults = field(default_factory=Faults)  # at the start
    seed: int = 0  # of the delays and faults
    # Redfish only.
    login: tuple[str, str] | None = field(default=None, repr=False)
    patch_only: bool = False
    tasks: bool = False  # answer each write with 202
    require_etags: bool = False
    page_size: int | None = None  # with it, there is no $expand
    nec_quirks: bool = False  # of redfish-composition
    # H3 only: the TCP ports of its management addresses, if it has several.
    h3_ports: tuple[int, ...] = ()
