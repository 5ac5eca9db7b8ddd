"""What a training lease offers to Ray: its share of the host's cores and memory."""

import contextlib
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import psutil

from gputide.fabric.ray_nodes import SMALL_OBJECT_STORE_BYTES, ObjectStore
from gputide.fabric.telemetry.processes import allowed_cores

SHARED_MEMORY = Path("/dev/shm")
# A container's limit, under control groups v2 and v1.
_MEMORY_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
# Ray's own default.
_STORE_SHARE_OF_MEMORY = 0.3
# Data loaders, NCCL and the serving nodes need /dev/shm too, and spilled objects need the disk.
# Ray does not start with a store that takes all of the free memory.
_STORE_SHARE_OF_FREE_SPACE = 0.5
# Ray Data keeps several blocks of up to 128 MiB in flight.
_USEFUL_STORE_BYTES = 1e9


@dataclass(frozen=True)
class Capacity:
    """What the host, or the container that the agent runs in, has. Sizes are in bytes."""

    cores: float
    memory: int
    free_memory: int
    free_shared_memory: int
    free_disk: int

    @classmethod
    def measure(cls, scratch: Path) -> Self:
        host = psutil.virtual_memory()
        memory = host.total
        for limit in _MEMORY_LIMITS:
            with contextlib.suppress(OSError, ValueError):  # "max" is no limit.
                memory = min(memory, int(Path(limit).read_text()))
        cores = allowed_cores([psutil.Process()]) or 1
        free_space = (shutil.disk_usage(folder).free for folder in (SHARED_MEMORY, scratch))
        return cls(cores, memory, host.available, *free_space)


def object_store(capacity: Capacity, share: float) -> ObjectStore:
    """The lease's object store. It is a file on disk where /dev/shm is small, as in a container."""
    wanted = min(
        _STORE_SHARE_OF_MEMORY * capacity.memory * share,
        _STORE_SHARE_OF_FREE_SPACE * capacity.free_memory,
    )
    in_memory, on_disk = (
        min(wanted, _STORE_SHARE_OF_FREE_SPACE * free * share)
        for free in (capacity.free_shared_memory, capacity.free_disk)
    )
    needs_disk = in_memory < min(on_disk, _USEFUL_STORE_BYTES)
    size = int(on_disk if needs_disk else in_memory)
    return ObjectStore(max(size, SMALL_OBJECT_STORE_BYTES), on_disk=needs_disk)


def cpus(capacity: Capacity, share: float, gpus: int) -> int:
    """The lease's share of the cores, but at least one for each GPU and one for Ray Data."""
    return max(int(capacity.cores * share), gpus + 1)


def cpus_across_simulated_hosts(gpus_by_host: Mapping[str, int], host: str) -> int:
    """The CPUs of a lease whose loan has simulated GPUs on several hosts.

    A worker asks for a CPU in place of a simulated GPU, and Ray would pack all workers onto a node
    with CPUs to spare. So the whole loan has one spare, for Ray Data, where it has the fewest GPUs.
    """
    smallest = min(reversed(list(gpus_by_host)), key=gpus_by_host.__getitem__)
    return gpus_by_host[host] + (host == smallest)
