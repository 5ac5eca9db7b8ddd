"""The last known state of the hosts, the chassis, Ray and the shared folder."""

import asyncio
import contextlib
import dataclasses
import math
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass

from gputide.base.errors import HostError
from gputide.controller.journal.entries import Journal
from gputide.controller.journal.events import Notice
from gputide.controller.ports import Ports
from gputide.controller.silence import Silence
from gputide.fabric.agent.messages import FailedStart, HostStatus, LeaseStatus
from gputide.fabric.drivers.base import Inventory
from gputide.fabric.errors import ChassisError, FencedError
from gputide.fabric.telemetry.readings import GpuReading, PortCounters, PortReading

_MISSES_TO_BE_DOWN = 2
# Older readings count as missing, since a poll that hangs leaves the last one in place.
_RECENT_S = 30
_FOLDER_HANGS_AFTER_S = 10
# A poll that hangs for this long counts as one that failed.
_HANGS_AFTER_S = 5


async def ask_all(commands: Iterable[Awaitable[None]]) -> list[HostError]:
    """Returns the failures, unless at least half of the hosts that answer obey another.

    So of two controllers at most one goes on, and one stray host stops neither.
    """
    outcomes = await asyncio.gather(*commands, return_exceptions=True)
    failures = []
    for outcome in filter(None, outcomes):
        if not isinstance(outcome, HostError):
            raise outcome
        failures.append(outcome)
    refusals = [failure for failure in failures if isinstance(failure, FencedError)]
    if refusals and len(refusals) >= len(outcomes) - len(failures):
        raise FencedError(f"another controller runs this site. {refusals[0]}")
    return failures


@dataclass(frozen=True)
class HostReport:
    # When the poll began. The report may or may not show what happened after that.
    at_s: float
    status: HostStatus
    leases: Mapping[str, LeaseStatus]


class ClusterState:
    def __init__(self, ports: Ports, journal: Journal, clock: Callable[[], float]) -> None:
        self._ports = ports
        self._journal = journal
        self._clock = clock
        # The hosts that answered the last poll. The others are in `host_problems`.
        self.hosts: dict[str, HostReport] = {}
        self.host_problems: dict[str, str] = {}
        self.silences = {host: Silence(host, clock) for host in ports.devices}
        self._started_at_s = clock()
        self._heard_at_s = dict.fromkeys(ports.devices, self._started_at_s)
        self.ports: list[PortReading] = []
        self._ports_at_s = -math.inf
        self._inventory = Inventory((), ())
        self._inventory_at_s = -math.inf
        self._chassis_problem: str | None = None
        self._refusals: list[str] = []
        self._ray_misses = 0
        # When the reading of the shared folder that is under way began.
        self._folder_asked_s = math.inf

    @property
    def ray_problem(self) -> str | None:
        return "Ray's head is down" if self._ray_misses >= _MISSES_TO_BE_DOWN else None

    @property
    def folder_problem(self) -> str | None:
        if (silent_s := self._clock() - self._folder_asked_s) < _FOLDER_HANGS_AFTER_S:
            return None
        return (
            f"the shared folder has not answered for {silent_s:.0f} s; check its mount and its "
            "server. Until it does, no job starts and no model can be loaded"
        )

    def problems(self) -> list[str]:
        found = [self._chassis_problem, self.ray_problem, self.folder_problem]
        return [each for each in (*found, *self._refusals) if each]

    def host_problem(self, host: str) -> str | None:
        hangs = host in self.silences and self.silences[host].seconds >= _HANGS_AFTER_S
        return self.host_problems.get(host) or (
            f"the agent on {host} does not answer" if hangs else None
        )

    def silent_hosts(self) -> frozenset[str]:
        return frozenset(filter(self.host_problem, self.silences))

    def lost_hosts(self) -> frozenset[str]:
        return frozenset(host for host, silence in self.silences.items() if silence.is_lost)

    def reading(self, uuid: str) -> GpuReading | None:
        readings = (each for report in self.hosts.values() for each in report.status.readings)
        return next((reading for reading in readings if reading.uuid == uuid), None)

    def recent_report(self, host: str) -> HostReport | None:
        return self.hosts.get(host) if self.host_silent_s(host) <= _RECENT_S else None

    def recent_ports(self) -> list[PortReading]:
        return self.ports if self._clock() - self._ports_at_s <= _RECENT_S else []

    def host_silent_s(self, host: str) -> float:
        """The time since the host's last answer, or else since the controller started."""
        return self._clock() - self._heard_at_s.get(host, -math.inf)

    def chassis_silent_s(self) -> float:
        return self._clock() - max(self._inventory_at_s, self._started_at_s)

    def has_left(self, name: str, host: str, since_s: float) -> bool:
        """Whether the chassis, asked after `since_s`, had the GPU anywhere but on that host.

        One that it does not list, or whose owner it cannot tell, is unknown and has not left.
        """
        listed = (g for g in self._inventory.gpus if name in (g.id, g.uuid) and not g.problem)
        return self._inventory_at_s > since_s and any(gpu.host != host for gpu in listed)

    def is_lost(self, uuid: str, host: str, since_s: float) -> bool:
        """Whether that host, asked after `since_s`, could not use the GPU."""
        if not (report := self.hosts.get(host)) or report.at_s <= since_s:
            return False
        fell_off = any(each.lost for each in report.status.readings if each.uuid == uuid)
        return fell_off or uuid not in report.status.gpus

    async def claim_hosts(self) -> None:
        """Makes the hosts obey this controller. Raises FencedError if the site has another."""
        failures = await ask_all(host.claim() for host in self._ports.devices.values())
        self._refusals = [str(each) for each in failures if isinstance(each, FencedError)]

    async def poll_host(self, host: str) -> None:
        ports, at_s = self._ports, self._clock()
        self.silences[host].asked()
        try:
            leases = await ports.runtime.hosts[host].leases()
            self.hosts[host] = HostReport(at_s, await ports.devices[host].status(), leases)
            self._heard_at_s[host] = at_s
            self.silences[host].answered()
            self.host_problems.pop(host, None)
        except HostError as error:
            self.hosts.pop(host, None)
            self.host_problems[host] = str(error)
        else:
            if failed := self.hosts[host].status.failed_start:
                self._record_once(host, failed)

    def _record_once(self, host: str, failed: FailedStart) -> None:
        """Records a gateway's failed start once, though its agent reports it at every look."""
        mark = f"failed start {host}"
        if self._journal.mark(mark) != failed.time:
            self._journal.set_mark(mark, failed.time)
            reason = f"the gateway's Ray node on {host} did not start: {failed.cause}"
            self._journal.record(Notice(action="start", code="start_failed", text=reason))

    async def poll_chassis(self) -> None:
        at_s = self._clock()
        try:
            self._inventory, self._inventory_at_s = await self._ports.fabric.inventory(), at_s
            self._chassis_problem = None
        except ChassisError as error:
            self._chassis_problem = str(error)

    async def poll_ports(self) -> None:
        before, counters = {port.id: port for port in self.ports}, []
        with contextlib.suppress(ChassisError):  # `poll_chassis` tells of it.
            counters = await self._ports.fabric.ports()
        seconds, self._ports_at_s = self._clock() - self._ports_at_s, self._clock()
        self.ports = [_with_rates(port, before.get(port.id), seconds) for port in counters]

    async def poll_ray(self) -> None:
        self._ray_misses = 0 if await self._ports.runtime.rankers.is_up() else self._ray_misses + 1

    async def poll_folder(self, read: Callable[[], None]) -> None:
        """Runs `read`, which touches the shared folder, in a thread, to see whether it hangs."""
        self._folder_asked_s = self._clock()
        await asyncio.to_thread(read)
        self._folder_asked_s = math.inf


def _with_rates(port: PortCounters, before: PortCounters | None, seconds: float) -> PortReading:
    def rate(now: int | None, then: int | None) -> float | None:
        """Bytes a second. None after the counter's reset, whose time is not known."""
        if now is None or then is None or now < then or not seconds:
            return None
        return (now - then) / seconds

    return PortReading(
        **dataclasses.asdict(port),
        rx_bytes_per_s=rate(port.rx_bytes, before.rx_bytes) if before else None,
        tx_bytes_per_s=rate(port.tx_bytes, before.tx_bytes) if before else None,
    )
