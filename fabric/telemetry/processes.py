"""The kernel's counters for a process. Any process may be gone at any moment."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import psutil


@dataclass(frozen=True)
class Usage:
    cpu_s: float
    read_bytes: int
    disk_read_bytes: int
    write_bytes: int
    threads_in_io: int = 0
    # By thread: nanoseconds on a core, and in the queue for one.
    threads: dict[str, tuple[int, int]] = field(default_factory=dict)

    @property
    def queued_s(self) -> float:
        return sum(queued for _, queued in self.threads.values()) / 1e9

    def since(self, old: "Usage") -> "Usage":
        threads = {}
        for name, (ran, queued) in self.threads.items():
            ran_before, queued_before = old.threads.get(name, (0, 0))
            threads[name] = max(0, ran - ran_before), max(0, queued - queued_before)
        return Usage(
            max(0, self.cpu_s - old.cpu_s),
            max(0, self.read_bytes - old.read_bytes),
            max(0, self.disk_read_bytes - old.disk_read_bytes),
            max(0, self.write_bytes - old.write_bytes),
            threads=threads,
        )


def tree(roots: Sequence[int]) -> set[psutil.Process]:
    found: set[psutil.Process] = set()
    for pid in roots:
        with contextlib.suppress(psutil.Error):
            root = psutil.Process(pid)
            found |= {root, *root.children(recursive=True)}
    return found


def usage_of(process: psutil.Process, before: Usage | None) -> Usage | None:
    try:
        times = process.cpu_times()
        tasks = list(os.scandir(f"/proc/{process.pid}/task"))
    except (psutil.Error, OSError):
        return None
    threads, in_io = {}, 0
    for task in tasks:
        with contextlib.suppress(OSError, ValueError):
            ran, queued, _ = map(int, _read(f"{task.path}/schedstat").split())
            threads[task.name] = ran, queued
            # Most of Ray's hundreds of threads sleep, and are not worth a second file.
            if before and before.threads.get(task.name) != (ran, queued):
                in_io += _read(f"{task.path}/stat").rpartition(b") ")[2].startswith(b"D")
    counts = 0, 0, 0
    with contextlib.suppress(psutil.Error, OSError, AttributeError):  # Another user's, or hidden.
        io = process.io_counters()
        counts = io.read_chars, io.read_bytes, io.write_bytes
    return Usage(times.user + times.system, *counts, in_io, threads)


def descriptor_targets(process: str | Path) -> list[str]:
    """What the process with that folder under /proc has open."""
    targets = []
    with contextlib.suppress(OSError), os.scandir(f"{process}/fd") as descriptors:
        for descriptor in descriptors:
            with contextlib.suppress(OSError):
                targets.append(str(Path(descriptor).readlink()))
    return targets


def allowed_cores(processes: Sequence[psutil.Process], root: Path = Path("/")) -> float | None:
    cores: set[int] = set()
    for process in processes:
        with contextlib.suppress(OSError):
            cores |= os.sched_getaffinity(process.pid)
    return min([len(cores), *_quotas(processes[0].pid, root)]) if cores else None


def _quotas(pid: int, root: Path) -> list[float]:
    """In cores, from the process's control group and those above it, of either version."""
    quotas = []
    with contextlib.suppress(OSError):
        for line in (root / f"proc/{pid}/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            group = Path(name.lstrip("/"))
            for each in (group, *group.parents):
                folder = root / "sys/fs/cgroup" / controllers / each
                with contextlib.suppress(OSError, ValueError):  # "max" is no quota.
                    quota, period = " ".join((folder / f).read_text() for f in files).split()
                    quotas.append(int(quota) / int(period))
    return [quota for quota in quotas if quota > 0]


def _read(path: str) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.read(descriptor, 512)
    finally:
        os.close(descriptor)
