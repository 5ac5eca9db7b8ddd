"""What TCP connections have carried. A process's own I/O counters leave out `send` and `recv`."""

import contextlib
import socket
import struct
from collections.abc import Collection, Iterator

from gputide.fabric.telemetry.processes import descriptor_targets

# From the kernel's sock_diag.h, inet_diag.h and tcp.h; `ss --info` asks in the same way.
_NETLINK_SOCK_DIAG, _BY_FAMILY, _DUMP_REQUEST, _TCP_INFO = 4, 20, 0x301, 2
_ESTABLISHED = 1 << 1
_REQUEST = struct.Struct("=IHH8x BBBxI48x")
_HEADER = struct.Struct("=IH10x")  # length, kind
_SOCKET = struct.Struct("=68xI")  # inode
_ATTRIBUTE = struct.Struct("=HH")  # length, kind
_COUNTS = struct.Struct("=120xQQ")  # bytes acknowledged, bytes received


def sockets_of(pid: int) -> set[int]:
    """By inode."""
    targets = descriptor_targets(f"/proc/{pid}")
    return {int(target[8:-1]) for target in targets if target.startswith("socket:[")}


def tcp_bytes(inodes: Collection[int]) -> dict[int, tuple[int, int]]:
    """Received and sent, for those that are open connections. Empty if the kernel does not say."""
    found = {}
    for family in (socket.AF_INET, socket.AF_INET6) if inodes else ():
        with contextlib.suppress(OSError, struct.error):
            for message in _connections(family):
                if (inode := _SOCKET.unpack_from(message)[0]) in inodes:
                    sent, received = _COUNTS.unpack_from(_attribute(message, _TCP_INFO))
                    found[inode] = received, sent
    return found


def _connections(family: int) -> Iterator[memoryview]:
    wanted = family, socket.IPPROTO_TCP, 1 << (_TCP_INFO - 1), _ESTABLISHED
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        kernel.settimeout(1)
        kernel.send(_REQUEST.pack(_REQUEST.size, _BY_FAMILY, _DUMP_REQUEST, *wanted))
        while rest := memoryview(kernel.recv(2**16)):
            while rest:
                length, kind = _HEADER.unpack_from(rest)
                if kind != _BY_FAMILY:  # The end, or an error.
                    return
                yield rest[_HEADER.size : length]
                rest = rest[_aligned(length) :]


def _attribute(message: memoryview, wanted: int) -> memoryview:
    rest = message[_SOCKET.size :]
    while True:
        length, kind = _ATTRIBUTE.unpack_from(rest)
        if kind == wanted:
            return rest[_ATTRIBUTE.size : length]
        rest = rest[_aligned(length) :]


def _aligned(length: int) -> int:
    return (length + 3) & ~3
