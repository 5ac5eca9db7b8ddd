"""A simulated host's GPUs, from the simulated chassis or fixed in the host, and their readings."""

import fcntl
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import httpx

from gputide.base.errors import HostError
from gputide.fabric.drivers.credentials import trust
from gputide.fabric.hardware.bus import find_holders, held
from gputide.fabric.telemetry.readings import GpuReading
from gputide.fabric.telemetry.work import Counters, Work, Workloads, count, share_out

# An A100 PCIe 40 GB. The idle power and the cooling are assumed.
_MEMORY_BYTES = 40 * 2**30
_LANES, _GENERATION = 16, 4
_IDLE_W, _FULL_W = 40, 250
_AIR_C, _C_PER_W, _COOLING_S = 25, 0.2, 30
# The kernel counts in hundredths of a second, so a shorter interval would give noise.
_SHORTEST_INTERVAL_S = 1

# Takes the bytes into and out of each GPU, and returns the port of each that the host has.
Carry = Callable[[Mapping[str, tuple[int, int]]], Mapping[str, Mapping[str, Any]]]

TIMEOUT_S = 15


class SimulatedHardware:
    """The agent's `Hardware` on a simulated host with a chassis.

    It tells the simulator what it holds, so that a detach that comes too early is a violation.
    """

    def __init__(
        self,
        chassis_url: str,
        host: str,
        login: tuple[str, str] | None = None,
        ca_file: Path | None = None,
        devices: "DeviceFiles | None" = None,
        gauges: "Gauges | None" = None,
    ) -> None:
        self._host = host
        self._devices = devices
        self._gauges = gauges
        self._chassis_url = chassis_url.rstrip("/").removesuffix("/redfish/v1")
        # Calls are few, and with no connection kept there is nothing to close or to go stale.
        self._http = httpx.Client(
            auth=login,
            verify=trust(chassis_url, ca_file),
            timeout=TIMEOUT_S,
            limits=httpx.Limits(max_keepalive_connections=0),
            trust_env=False,
        )

    def visible_gpus(self) -> list[str]:
        return list(self._ask("GET", "gpus").json())

    def admit(self, uuid: str) -> None:
        if not (port := self._carry({}).get(uuid)):
            raise HostError(f"This host does not see {uuid}.")
        if not port["link_up"]:
            raise HostError(f"The link to {uuid} is down; bring it up through /sim/ports.")

    def claim(self, uuid: str) -> None:
        self._ask("PUT", f"holds/{uuid}")

    def release(self, uuid: str) -> None:
        # Whoever has it open on another host is none of this one's business.
        if self._devices and uuid in self.visible_gpus():
            self._devices.require_no_holder(uuid)
        self._ask("DELETE", f"holds/{uuid}")

    def readings(self) -> list[GpuReading]:
        try:
            return self._gauges.read(self._carry) if self._gauges else []
        except HostError:  # `visible_gpus` tells of it.
            return []

    def _carry(self, traffic: Mapping[str, tuple[int, int]]) -> dict[str, dict[str, Any]]:
        return dict(self._ask("POST", "traffic", traffic).json())

    def _ask(self, method: str, path: str, body: object = None) -> httpx.Response:
        url = f"{self._chassis_url}/sim/hosts/{self._host}/{path}"
        try:
            reply = self._http.request(method, url, json=body)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise HostError(
                f"{self._host} cannot reach the simulated chassis at {self._chassis_url} "
                f"({error}); check that it is running."
            ) from error
        if not reply.is_success:
            raise HostError(_refusal(reply))
        return reply


class SimulatedFixedHardware:
    """The agent's `Hardware` on a simulated host whose GPUs never leave it."""

    def __init__(self, uuids: Iterable[str], gauges: "Gauges") -> None:
        self._ports = {uuid: {"link_up": True, "width": _LANES, "replays": 0} for uuid in uuids}
        self._gauges = gauges

    def visible_gpus(self) -> list[str]:
        return list(self._ports)

    def admit(self, uuid: str) -> None:
        if uuid not in self._ports:
            raise HostError(f"This host does not see {uuid}.")

    def claim(self, uuid: str) -> None:
        self.admit(uuid)

    def release(self, uuid: str) -> None:
        raise HostError(f"{uuid} is fixed in this host, and is never released.")

    def readings(self) -> list[GpuReading]:
        return self._gauges.read(lambda _: self._ports)


class DeviceFiles:
    """A file for each simulated GPU, so that a real process can hold one by opening it."""

    def __init__(self, folder: Path, uuids: Iterable[str]) -> None:
        self._folder = folder
        folder.mkdir(exist_ok=True)
        for uuid in uuids:
            (folder / uuid).touch()

    def require_no_holder(self, uuid: str) -> None:
        path = self._folder / uuid
        if not _is_surely_closed(path) and (holders := find_holders(Path("/"), [path])):
            raise held(uuid, holders)


class Gauges:
    """Makes simulated GPUs' readings from their processes' real work, on a model of an A100."""

    def __init__(
        self,
        workloads: Callable[[], Workloads],
        count: Callable[[Collection[int]], dict[int, Counters]] = count,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._workloads = workloads
        self._count = count
        self._clock = clock
        self._lock = threading.Lock()
        self._looked_at_s = clock()
        self._counters: dict[int, Counters] = {}
        self._last: dict[str, GpuReading] = {}

    def read(self, carry: Carry) -> list[GpuReading]:
        """Rates since the last read. Asked again at once, it repeats its answer."""
        with self._lock:
            now_s = self._clock()
            if (seconds := now_s - self._looked_at_s) >= _SHORTEST_INTERVAL_S:
                workloads = self._workloads()
                counters = self._count([pid for pids in workloads.values() for pid in pids])
                work = share_out(workloads, self._counters, counters)
                ports = carry({uuid: (w.bytes_in, w.bytes_out) for uuid, w in work.items()})
                self._looked_at_s, self._counters = now_s, counters
                self._last = {
                    uuid: self._reading(uuid, work.get(uuid, Work()), seconds, port)
                    for uuid, port in ports.items()
                }
            return list(self._last.values())

    def _reading(
        self, uuid: str, work: Work, seconds: float, port: Mapping[str, Any]
    ) -> GpuReading:
        if not port["link_up"]:
            return GpuReading(uuid, lost=True, simulated=True)
        use = round(min(1.0, work.cpu_s / seconds), 2)  # In whole percent, as NVML gives it.
        power_w = _IDLE_W + (_FULL_W - _IDLE_W) * use
        was_c = (uuid in self._last and self._last[uuid].temperature_c) or _settled_c(_IDLE_W)
        warmed = 1 - math.exp(-seconds / _COOLING_S)
        return GpuReading(
            uuid,
            utilization=use,
            memory_used_bytes=min(work.memory_bytes, _MEMORY_BYTES),
            memory_total_bytes=_MEMORY_BYTES,
            power_w=round(power_w, 1),
            temperature_c=round(was_c + (_settled_c(power_w) - was_c) * warmed, 2),
            pcie_rx_bytes_per_s=round(work.bytes_in / seconds, 1),
            pcie_tx_bytes_per_s=round(work.bytes_out / seconds, 1),
            link_width=min(port["width"], _LANES),
            max_link_width=_LANES,
            link_generation=_GENERATION,
            replays=port["replays"],
            simulated=True,
        )


def _is_surely_closed(path: Path) -> bool:
    """A quick test that nobody has the file open: only a sole opener gets a write lease."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return False
    try:
        # An open in this instant is announced by a signal, and the default one would end us.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError:
        return False
    finally:
        os.close(descriptor)
    return True


def _settled_c(power_w: float) -> float:
    return _AIR_C + _C_PER_W * power_w


def _refusal(reply: httpx.Response) -> str:
    try:
        return str(reply.json()["error"]["message"])
    except (ValueError, KeyError, TypeError):
        return f"{reply.url} answered {reply.status_code}; check that it is gputide's simulator."
