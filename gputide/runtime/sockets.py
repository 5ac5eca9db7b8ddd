"""Listening sockets and free ports on this machine."""

import contextlib
import errno
import os
import socket

from gputide.base.errors import GputideError, UsageError


def listen(ip: str, port: int = 0, flag: str = "--port") -> socket.socket:
    """Opens a listening socket, to be handed to the process that will serve on it.

    Binding before anything starts makes a clash an early error, and leaves no race.
    """
    try:
        listener = socket.create_server((ip, port), backlog=2048)
    except OSError as error:
        cause = "is already in use" if error.errno == errno.EADDRINUSE else "cannot be opened"
        detail = "" if error.errno == errno.EADDRINUSE else f" ({os.strerror(error.errno or 0)})"
        if error.errno == errno.EADDRNOTAVAIL:
            raise UsageError(
                f"this machine does not have the address {ip}; give one that `ip address` shows"
            ) from None
        raise GputideError(
            f"port {port} on {ip} {cause}{detail}; choose another with {flag}"
        ) from None
    # Connections inherit this. Without it, a reply's body waits 40 ms for its headers' ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket, scheme: str = "http") -> str:
    return "{}://{}:{}".format(scheme, *listener.getsockname())


def free_ports(ip: str, count: int) -> list[int]:
    """Ports that are free now, for programs such as Ray that cannot be handed a socket."""
    with contextlib.ExitStack() as held:
        return [held.enter_context(listen(ip)).getsockname()[1] for _ in range(count)]


def is_local(ip: str) -> bool:
    """Whether this machine has that address."""
    try:
        socket.create_server((ip, 0)).close()
    except OSError:
        return False
    return True
