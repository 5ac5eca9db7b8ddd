"""Kills a job for its memory, before serving suffers.

The agent polls instead of setting a limit. A limit on address space would break CUDA, which
reserves far more than it uses, and the agent's control group is not ours to change.
"""

import contextlib
import threading
import time
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Protocol, TypeVar

import psutil

T = TypeVar("T")

_CHECK_S = 0.5
_DEFAULT_MEMORY_SHARE = 0.9
# With less than this left, the host starts to page out the gateway's own code.
_RESERVE_SHARE = 0.02
_MOST_RESERVE_BYTES = 2e9
# The kernel takes seconds to free a large job's pages, and no second job must die meanwhile.
_FREEING_S = 5
# Resident sizes are cheap to read, but count a shared page once for each process.
_RESIDENT = ("status", ("RssAnon", "RssShmem"))
# This count walks every page, and splits a shared one. Mapped files are only the kernel's cache.
_EXACT = ("smaps_rollup", ("Pss_Anon", "Pss_Shmem"))


class GuardedJob(Protocol):
    def counted_pids(self) -> Collection[int]: ...

    def kill(self, reason: str) -> None: ...


class MemoryGuard:
    """Watches all jobs of one host, on a thread that runs while there are any."""

    def __init__(self, limit_gb: float | None) -> None:
        self._limit = limit_gb and limit_gb * 1e9
        self._jobs: set[GuardedJob] = set()
        self._is_running = False
        self._changing = threading.Lock()

    def watch(self, job: GuardedJob) -> None:
        with self._changing:
            self._jobs.add(job)
            if not self._is_running:
                self._is_running = True
                threading.Thread(target=self._run, daemon=True).start()

    def forget(self, job: GuardedJob) -> None:
        with self._changing:
            self._jobs.discard(job)

    def _run(self) -> None:
        while jobs := self._watched():
            doomed = self._check({job: job.counted_pids() for job in jobs})
            for job, reason in doomed.items():
                job.kill(reason)
            time.sleep(_FREEING_S if doomed else _CHECK_S)

    def _watched(self) -> list[GuardedJob]:
        with self._changing:
            self._is_running = bool(self._jobs)
            return list(self._jobs)

    def _check(self, pids: Mapping[T, Collection[int]]) -> dict[T, str]:
        host = psutil.virtual_memory()
        for count in (_RESIDENT, _EXACT):
            used = {job: _bytes_used(own, *count) for job, own in pids.items()}
            if not (doomed := jobs_to_kill(used, self._limit, host.total, host.available)):
                break
        return doomed


def jobs_to_kill(
    used: Mapping[T, int], limit: float | None, total: int, available: int
) -> dict[T, str]:
    """Each job that must die, with the reason. Sizes are in bytes.

    Those are the jobs over the limit, by default most of the host. If there is none and the host
    is running out, it is the largest.
    """
    limit = limit or _DEFAULT_MEMORY_SHARE * total
    over = {
        job: f"it used {_gb(size)} of memory, and agent.job_memory_gb allows {_gb(limit)}"
        for job, size in used.items()
        if size > limit
    }
    if over or available >= min(_RESERVE_SHARE * total, _MOST_RESERVE_BYTES):
        return over
    largest = max(used, key=used.__getitem__)
    left = f"its host had only {_gb(available)} of memory left"
    return {largest: f"{left}, and it used {_gb(used[largest])}"}


def kernel_oom_kills() -> int:
    """How many processes the kernel has killed for memory since it booted."""
    return _sum_of(Path("/proc/vmstat"), ("oom_kill",))


def _bytes_used(pids: Collection[int], file: str, fields: Collection[str]) -> int:
    return 1024 * sum(_sum_of(Path(f"/proc/{pid}/{file}"), fields) for pid in pids)


def _sum_of(path: Path, fields: Collection[str]) -> int:
    with contextlib.suppress(OSError):  # The process has ended.
        rows = (line.split() for line in path.read_text(errors="replace").splitlines())
        return sum(int(row[1]) for row in rows if row and row[0].rstrip(":") in fields)
    return 0


def _gb(size: float) -> str:
    return f"{size / 1e9:,.2f} GB"
