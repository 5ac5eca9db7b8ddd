"""Keeps a gateway serving on this host: Ray Serve's, or while there is none, the fallback gateway.

The agent owns the shop's listening socket and hands it to each gateway. So connections wait,
instead of being refused, while a gateway is replaced.
"""

import contextlib
import logging
import select
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Protocol

from gputide.base.errors import HostError
from gputide.base.processes.account import Account
from gputide.fabric.agent.messages import FailedStart
from gputide.fabric.ray_process import RayNode

log = logging.getLogger(__name__)


_DRAIN_TIMEOUT_S = 15


_POLL_S = 0.5
# How long a working Ray gets to bring a gateway. Starting the fallback would only slow it.
_FIRST_WAIT_FOR_RAY_S = 120
_WAIT_FOR_RAY_S = 20
_FALLBACK_START_S = 45
_RESTART_PAUSE_S = 3


class _GatewayProcess(Protocol):
    @property
    def exit_code(self) -> int | None: ...

    def stop(self) -> None: ...


class _Handover(Protocol):
    @property
    def serving(self) -> bool: ...

    def drain(self) -> None: ...


@dataclass
class GatewaySlot:
    """One way to get a gateway: the process that brings it, and its socket hand-over."""

    name: str
    handover: _Handover
    start: Callable[[], _GatewayProcess]
    process: _GatewayProcess | None = None
    not_before_s: float = 0

    def reap(self) -> str | None:
        """Clears away a process that has ended, and says why it ended. None if none has."""
        if not (process := self.process) or (code := process.exit_code) is None:
            return None
        cause = process.problem if isinstance(process, RayNode) else f"it exited with code {code}"
        log.warning("%s has ended: %s", self.name, cause)
        self.stop()
        return cause

    def ensure_started(self, now_s: float) -> None:
        if not self.process and now_s >= self.not_before_s:
            log.info("starting %s", self.name)
            self.not_before_s = now_s + _RESTART_PAUSE_S
            self.process = self.start()

    def stop(self) -> None:
        if self.process:
            self.handover.drain()
            self.process.stop()
            self.process = None


class Gateways:
    """Prefers the gateway on the host's Ray node, and runs the fallback while that is missing."""

    def __init__(
        self,
        node: GatewaySlot,
        fallback: GatewaySlot,
        head_is_up: Callable[[], bool],
        clock: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self._node = node
        self._fallback = fallback
        self._head_is_up = head_is_up
        self._clock = clock
        self._sleep = sleep
        self._overdue_at_s = clock() + _FIRST_WAIT_FOR_RAY_S
        self._changing = threading.Lock()
        # The Ray node's latest failed start. Several in a row with one cause count as one.
        self.failed_start: FailedStart | None = None
        self._failing_with: str | None = None
        self._has_served = False

    def run(self) -> None:
        while True:
            try:
                self.reconcile()
            except (HostError, OSError) as error:
                log.warning("%s; trying again", error)
            self._sleep(_POLL_S)

    def reconcile(self) -> None:
        with self._changing:
            if cause := self._node.reap():
                self._note_death(cause)
            self._fallback.reap()
            if self._node.handover.serving:
                self._has_served, self._failing_with = True, None
                self._overdue_at_s = self._clock() + _WAIT_FOR_RAY_S
                self._fallback.stop()
                return
            head_is_up = self._head_is_up()
            if not head_is_up or self._clock() > self._overdue_at_s:
                self._fallback.ensure_started(self._clock())
            if head_is_up:
                self._node.ensure_started(self._clock())

    def leave_ray(self) -> None:
        """Stops the node, but only once the fallback has taken over from its gateway."""
        with self._changing:
            fallback, give_up_at_s = self._fallback, self._clock() + _FALLBACK_START_S
            while self._node.handover.serving and not fallback.handover.serving:
                if self._clock() > give_up_at_s:
                    log.error("%s did not start", fallback.name)
                    break
                fallback.reap()
                fallback.ensure_started(self._clock())
                self._sleep(_POLL_S / 5)
            self._node.stop()
            self._has_served = False

    def _note_death(self, cause: str) -> None:
        if not self._has_served and cause != self._failing_with:
            self._failing_with = cause
            self.failed_start = FailedStart(time=datetime.now(UTC), cause=cause)
        self._has_served = False


class SocketHandover:
    """A Unix socket at which a gateway receives the shop's listening socket.

    A gateway stays connected for as long as it serves. When the agent shuts its own side, the
    gateway finishes its requests and then hangs up.
    """

    def __init__(self, path: Path, listener: socket.socket, account: Account | None) -> None:
        path.unlink(missing_ok=True)
        self._server = socket.create_server(str(path), family=socket.AF_UNIX)
        if account:
            account.share(path, 0o660)
        self._listener = listener
        self._gateway: socket.socket | None = None
        threading.Thread(target=self._hand_over, daemon=True).start()

    @property
    def serving(self) -> bool:
        return self._gateway is not None and not _hangs_up(self._gateway, within_s=0)

    def drain(self) -> None:
        if gateway := self._gateway:
            with contextlib.suppress(OSError):
                gateway.shutdown(socket.SHUT_WR)
            _hangs_up(gateway, _DRAIN_TIMEOUT_S)

    def _hand_over(self) -> None:
        while True:
            gateway, _ = self._server.accept()
            with contextlib.suppress(ConnectionError):
                socket.send_fds(gateway, [b"\0"], [self._listener.fileno()])
                self._gateway = gateway


def _hangs_up(gateway: socket.socket, within_s: float) -> bool:
    """Whether the gateway hangs up in time. It sends nothing, so anything to read is the end."""
    return bool(select.select([gateway], [], [], within_s)[0])
