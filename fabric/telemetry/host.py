"""A host's CPU, memory and disks."""

import contextlib
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from gputide.fabric.telemetry.disks import Disks
from gputide.fabric.telemetry.readings import DiskReading, HostReading

# The kernel counts in hundredths of a second, so a shorter interval would give noise.
SHORTEST_INTERVAL_S = 0.2
_SECTOR_BYTES = 512


@dataclass(frozen=True)
class _Counters:
    time_s: float
    cpus: int | None
    ticks: list[int]  # user, nice, system, idle, iowait, irq, softirq, steal
    disks: dict[str, list[int]]


class HostMeter:
    def __init__(self, root: Path = Path("/"), clock: Callable[[], float] = time.monotonic) -> None:
        self._proc = root / "proc"
        self._disks = Disks(root)
        self._clock = clock
        self._lock = threading.Lock()
        self._before = self._count()
        self._last: HostReading | None = None

    def read(self) -> HostReading:
        """Rates since the last read. Asked again at once, it repeats its answer."""
        with self._lock:
            if self._clock() - self._before.time_s < SHORTEST_INTERVAL_S:
                return self._last or self._between(self._before, self._before)
            before, self._before = self._before, self._count()
            self._last = self._between(before, self._before)
            return self._last

    def _between(self, before: _Counters, now: _Counters) -> HostReading:
        ticks = [max(0, new - old) for new, old in zip(now.ticks, before.ticks, strict=False)]
        total = sum(ticks)
        memory = {row[0]: int(row[1]) * 1024 for row in self._rows("meminfo")}
        size, free = memory.get("MemTotal:"), memory.get("MemAvailable:")
        return HostReading(
            cpus=now.cpus,
            cpu=(total - ticks[3] - ticks[4] - ticks[7]) / total if total else None,
            iowait=ticks[4] / total if total else None,
            steal=ticks[7] / total if total else None,
            memory_used_bytes=size - free if size and free is not None else None,
            memory_total_bytes=size,
            disks=tuple(self._disk(name, before, now) for name in now.disks),
        )

    def _disk(self, name: str, before: _Counters, now: _Counters) -> DiskReading:
        seconds, kind = now.time_s - before.time_s, self._disks.kind(name)
        if not seconds or name not in before.disks:
            return DiskReading(name, kind)
        pairs = zip(now.disks[name], before.disks[name], strict=True)
        rates = [max(0, new - old) / seconds for new, old in pairs]
        return DiskReading(
            name,
            kind,
            read_bytes_per_s=rates[2] * _SECTOR_BYTES,
            write_bytes_per_s=rates[6] * _SECTOR_BYTES,
            reads_per_s=rates[0],
            busy=min(1.0, rates[9] / 1000),
        )

    def _count(self) -> _Counters:
        cpus = [row for row in self._rows("stat") if row[0].startswith("cpu")]
        whole = set(self._disks.names())
        return _Counters(
            self._clock(),
            len(cpus) - 1 if cpus else None,
            [int(each) for each in cpus[0][1:9]] if cpus else [],
            {r[2]: [int(n) for n in r[3:13]] for r in self._rows("diskstats") if r[2] in whole},
        )

    def _rows(self, name: str) -> list[list[str]]:
        with contextlib.suppress(OSError):  # Some sandboxes hide it.
            return [line.split() for line in (self._proc / name).read_text().splitlines() if line]
        return []
