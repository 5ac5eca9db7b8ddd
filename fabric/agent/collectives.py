"""What Gloo and NCCL need of a host, which transport NCCL chose, and what it leaves behind."""

import contextlib
import ipaddress
import re
import resource
import socket
from collections.abc import Iterable, Mapping
from pathlib import Path

import psutil

from gputide.base.logs.ray_folder import read_logs, read_untrusted
from gputide.fabric.agent.messages import Transport
from gputide.fabric.agent.offers import SHARED_MEMORY
from gputide.fabric.hardware.bus import find_holders

# NCCL connects its ranks as a job starts, so the start of a log is enough.
_READ_BYTES = 2_000_000
# NCCL's `transport/net.cc` logs one such line for each connection that it makes over a network.
_CONNECTION = re.compile(r"NCCL INFO .* via NET/([^/\n]+)/\d+(.*)")
# The plugin for libfabric has one name, whatever it runs over.
_LIBFABRIC_PROVIDER = re.compile(r"NET/OFI Selected provider is (\w+)", re.IGNORECASE)
_PROVIDERS: dict[str, Transport] = {
    "efa": "rdma",
    "cxi": "rdma",
    "verbs": "rdma",
    "tcp": "sockets",
    "sockets": "sockets",
}


def interface_variables(ip: str) -> dict[str, str]:
    """The variables that put Gloo and NCCL on the interface that has this address.

    Left alone, Gloo takes the address of the host's name, often 127.0.1.1, and NCCL the first
    interface that it finds.
    """
    names = [
        name
        for name, addresses in psutil.net_if_addrs().items()
        if any(each.family == socket.AF_INET and each.address == ip for each in addresses)
    ]
    if not names and ipaddress.ip_address(ip).is_loopback:
        names = ["lo"]
    # Without "=", NCCL takes eth1 for a prefix of eth10.
    return {"GLOO_SOCKET_IFNAME": names[0], "NCCL_SOCKET_IFNAME": f"={names[0]}"} if names else {}


def allow_locked_memory() -> None:
    """Lets this process, and those that it starts, lock as much memory as it is able to allow.

    NCCL takes any RDMA adapter that it finds, and then fails under systemd's limit of 8 MB.
    """
    _, ceiling = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    for limit in (ceiling, resource.RLIM_INFINITY):
        with contextlib.suppress(ValueError):  # Only root can raise the ceiling.
            resource.setrlimit(resource.RLIMIT_MEMLOCK, (limit, limit))


def remove_leaked_memory(uid: int, since_s: float, folder: Path = SHARED_MEMORY) -> None:
    """Deletes the shared memory that NCCL made for this user since then, and that nobody holds.

    A rank that is killed leaves it, and in time it would fill /dev/shm.
    """
    for file in folder.glob("nccl-*"):
        with contextlib.suppress(OSError):
            found = file.lstat()
            may_be_ours = found.st_uid == uid and found.st_mtime >= since_s
            if may_be_ours and not file.is_symlink() and not find_holders(Path("/"), [file]):
                file.unlink()


class NcclLog:
    """Has NCCL log its connections into files among the node's own logs, and reads them.

    Where the site or the job has NCCL's logging set up, that stays. The transport is then known
    only if NCCL's lines reach the job's output.
    """

    def __init__(self, node_folder: Path, job_variables: Mapping[str, str]) -> None:
        self._node_folder = node_folder
        self._is_ours = not job_variables.keys() & {"NCCL_DEBUG", "NCCL_DEBUG_FILE"}

    def variables(self) -> dict[str, str]:
        file = self._node_folder / "session_latest" / "logs" / "nccl-%p.log"
        return {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_FILE": str(file)} if self._is_ours else {}

    def read(self, job_output: Path | None) -> Transport | None:
        """What NCCL has chosen so far. It blocks for as long as a disk hangs."""
        if self._is_ours:
            return transport_in(read_logs(self._node_folder, "nccl-*.log", _READ_BYTES))
        return transport_in([read_untrusted(job_output, _READ_BYTES)]) if job_output else None


def transport_in(logs: Iterable[bytes]) -> Transport | None:
    """The slowest transport of the connections in NCCL's logs. None if there is no known one."""
    found: set[Transport | None] = set()
    for text in (log.decode(errors="replace") for log in logs):
        provider = _LIBFABRIC_PROVIDER.search(text)
        for network, details in _CONNECTION.findall(text):
            if network == "Socket":
                found.add("sockets")
            elif network.startswith("IB") or "/GDRDMA" in details:
                found.add("rdma")
            elif provider:
                found.add(_PROVIDERS.get(provider[1]))
    return "sockets" if "sockets" in found else "rdma" if "rdma" in found else None
