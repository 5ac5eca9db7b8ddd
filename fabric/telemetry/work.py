"""What the processes on simulated GPUs really do, on the CPU and through files and connections."""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import psutil

from gputide.fabric.telemetry.sockets import sockets_of, tcp_bytes

# The processes that work on each set of GPUs.
Workloads = Mapping[tuple[str, ...], Collection[int]]


@dataclass(frozen=True)
class Work:
    """One GPU's share. All but the memory is what was added since the look before."""

    cpu_s: float = 0
    memory_bytes: int = 0
    bytes_in: int = 0
    bytes_out: int = 0


@dataclass
class Counters:
    """One process's totals."""

    cpu_s: float
    memory_bytes: int
    read_bytes: int
    written_bytes: int
    # By connection: received, and sent.
    connections: dict[int, tuple[int, int]] = field(default_factory=dict)


def count(pids: Collection[int]) -> dict[int, Counters]:
    found, sockets = {}, {pid: sockets_of(pid) for pid in pids}
    carried = tcp_bytes(set().union(*sockets.values()))
    for pid in pids:
        with contextlib.suppress(psutil.Error, OSError, AttributeError):  # Gone, or hidden.
            process = psutil.Process(pid)
            times, io = process.cpu_times(), process.io_counters()
            found[pid] = Counters(
                times.user + times.system,
                process.memory_info().rss,
                io.read_chars,
                io.write_bytes,  # Not `write_chars`, which has some of what was sent.
                {inode: carried[inode] for inode in sockets[pid] & carried.keys()},
            )
    return found


def share_out(
    workloads: Workloads, before: Mapping[int, Counters], now: Mapping[int, Counters]
) -> dict[str, Work]:
    shares: dict[str, Work] = {}
    for gpus, pids in workloads.items():
        # What a process did before it was first seen cannot be placed in time.
        pairs = [(before.get(pid, now[pid]), now[pid]) for pid in pids if pid in now]
        shares |= dict.fromkeys(gpus, _share(pairs, len(gpus)))
    return shares


def _share(pairs: Sequence[tuple[Counters, Counters]], gpus: int) -> Work:
    # By connection, as a forked child has its parent's too.
    carried: dict[int, tuple[int, int]] = {}
    for old, new in pairs:
        for inode, (received, sent) in new.connections.items():
            received_before, sent_before = old.connections.get(inode, (0, 0))
            added = received - received_before, sent - sent_before
            carried[inode] = max(added, carried.get(inode, (0, 0)))
    read = sum(max(0, new.read_bytes - old.read_bytes) for old, new in pairs)
    written = sum(max(0, new.written_bytes - old.written_bytes) for old, new in pairs)
    return Work(
        cpu_s=sum(max(0, new.cpu_s - old.cpu_s) for old, new in pairs) / gpus,
        memory_bytes=sum(new.memory_bytes for _, new in pairs) // gpus,
        bytes_in=(read + sum(received for received, _ in carried.values())) // gpus,
        bytes_out=(written + sum(sent for _, sent in carried.values())) // gpus,
    )
