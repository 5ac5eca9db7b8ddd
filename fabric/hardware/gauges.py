"""A simulated GPU's readings: its processes' real work, on a small model of an A100."""

import math
import threading
import time
from collections.abc import Callable, Collection, Mapping
from typing import Any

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


class Gauges:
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


def _settled_c(power_w: float) -> float:
    return _AIR_C + _C_PER_W * power_w
