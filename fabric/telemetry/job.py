"""What a job's processes use, seen from outside them."""

import contextlib
import os
import re
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import psutil

from gputide.fabric.telemetry.disks import Disks
from gputide.fabric.telemetry.processes import Usage, allowed_cores, tree, usage_of
from gputide.fabric.telemetry.readings import DiskKind

_NOT_DATA = re.compile(r"\.(py|pyc|so(\.\d+)*|log|out|err|lock)$|/site-packages/|^/(proc|sys|etc)/")
# Files that were seen open count for less at each look, so that a move of the data shows.
_FADING = 0.98
_MOST_FILES = 200
_LARGE_FILE_BYTES = 2**20


@dataclass(frozen=True)
class JobReading:
    data_disk: str | None = None
    data_disk_kind: DiskKind = "unknown"
    # The cores that it may use, after affinity and quota.
    cpus: float | None = None
    # Cores' worth of time since the look before: spent running, and ready but waiting for a core.
    cores_used: float | None = None
    cores_awaited: float | None = None
    # Threads that were blocked on a device at this look.
    threads_in_io: int | None = None
    # What it read in all, and the part of that which the page cache did not have.
    read_bytes_per_s: float | None = None
    disk_read_bytes_per_s: float | None = None
    write_bytes_per_s: float | None = None


class JobMeter:
    """`pids` gives the roots of the job's process trees."""

    def __init__(
        self,
        pids: Callable[[], Sequence[int]],
        data_dir: Path | None,
        disks: Disks | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._pids = pids
        self._data_dir = data_dir
        self._disks = disks or Disks()
        self._clock = clock
        self._lock = threading.Lock()
        self._before: tuple[float, dict[psutil.Process, Usage]] | None = None
        self._places: dict[int, tuple[str | None, DiskKind]] = {}
        self._open: set[str] = set()
        self._open_bytes: dict[int, float] = {}  # by device

    def read(self) -> JobReading:
        """Rates since the last read; the first has none. Empty while an earlier read hangs."""
        # A hung disk must not take one more of the agent's threads at each call.
        if not self._lock.acquire(blocking=False):
            return JobReading()
        try:
            now_s = self._clock()
            then_s, old = self._before or (now_s, {})
            new = {p: usage for p in tree(self._pids()) if (usage := usage_of(p, old.get(p)))}
            self._before = now_s, new
            disk, kind = self._data_place(list(new))
            cpus = allowed_cores(list(new))
            if now_s <= then_s:
                return JobReading(disk, kind, cpus)
            # What a process did before it was first seen cannot be placed in time.
            spent = [new[process].since(old[process]) for process in new.keys() & old.keys()]
            seconds = now_s - then_s
            return JobReading(
                disk,
                kind,
                cpus,
                cores_used=sum(each.cpu_s for each in spent) / seconds,
                cores_awaited=sum(each.queued_s for each in spent) / seconds,
                threads_in_io=sum(each.threads_in_io for each in new.values()),
                read_bytes_per_s=sum(each.read_bytes for each in spent) / seconds,
                disk_read_bytes_per_s=sum(each.disk_read_bytes for each in spent) / seconds,
                write_bytes_per_s=sum(each.write_bytes for each in spent) / seconds,
            )
        finally:
            self._lock.release()

    def _data_place(self, processes: list[psutil.Process]) -> tuple[str | None, DiskKind]:
        """Where most of the bytes lie that it had open for reading; else where `data_dir` is."""
        before, self._open = self._open, {path for p in processes for path in _being_read(p)}
        self._open_bytes = {device: size * _FADING for device, size in self._open_bytes.items()}
        for path in islice(self._open, _MOST_FILES):
            with contextlib.suppress(OSError):
                found = Path(path).stat()
                if path in before and found.st_size < _LARGE_FILE_BYTES:
                    continue  # A small file that stays open is not being trained on.
                if found.st_dev not in self._places:
                    self._places[found.st_dev] = self._disks.locate(Path(path))
                self._open_bytes[found.st_dev] = (
                    self._open_bytes.get(found.st_dev, 0) + found.st_size
                )
        if max(self._open_bytes.values(), default=0) >= _LARGE_FILE_BYTES:
            return self._places[max(self._open_bytes, key=self._open_bytes.__getitem__)]
        return self._disks.locate(self._data_dir) if self._data_dir else (None, "unknown")


def _being_read(process: psutil.Process) -> list[str]:
    try:
        files = process.open_files()
    except (psutil.Error, OSError):
        return []
    return [f.path for f in files if not (f.flags & os.O_ACCMODE or _NOT_DATA.search(f.path))]
