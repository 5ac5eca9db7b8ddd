"""Keep-alive HTTP/1.1 connections, with one request on each at a time and no retries.

A general client costs more CPU per request than a fast server does. This one writes prepared
bytes, and makes no task, future or timer for a request on an open connection.
"""

import asyncio
import errno
import ssl
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic
from typing import Generic, TypeVar, cast

import httptools

from gputide.loadtest.report import UNSENT

# Below the gateway's 75 s, so that no request goes down a connection that it is closing.
KEEPALIVE_S = 60
_OUT_OF_SOCKETS = (errno.EMFILE, errno.ENFILE, errno.EADDRNOTAVAIL)

Tag = TypeVar("Tag")


@dataclass(frozen=True)
class Failure:
    kind: str  # one of a few words, by which reports count failures
    detail: str = ""


class Connections(Generic[Tag]):
    """Calls `done` once for each request, with its tag and the body of a 200 or a failure.

    It opens as many connections as needed: waiting for one would let the server slow the test.
    """

    def __init__(
        self,
        host: str,
        port: int,
        tls: ssl.SSLContext | None,
        timeout_s: float,
        done: Callable[[Tag, bytes | Failure], None],
    ) -> None:
        self._host, self._port, self._tls = host, port, tls
        self._timeout_s = timeout_s
        self._done = done
        self._loop = asyncio.get_running_loop()
        self._busy: dict[_Connection, tuple[float, Tag]] = {}  # with deadlines, earliest first
        self._idle: dict[_Connection, float] = {}  # and since when, latest last
        self._timer: asyncio.TimerHandle | None = None
        self._drained = asyncio.Event()

    @property
    def in_flight(self) -> int:
        return len(self._busy)

    def send(self, request: bytes, tag: Tag) -> None:
        now_s = monotonic()
        connection = self._reusable(now_s) or _Connection(self._ended)
        self._busy[connection] = (now_s + self._timeout_s, tag)
        if self._timer is None:
            self._timer = self._loop.call_later(self._timeout_s, self._time_out)
        if connection.transport:
            connection.transport.write(request)
        else:
            connection.opening = self._loop.create_task(self._open(connection, request))

    async def drain(self) -> None:
        while self._busy:
            self._drained.clear()
            await self._drained.wait()

    async def aclose(self) -> None:
        if self._timer:
            self._timer.cancel()
        openings = [each.opening for each in self._busy if each.opening]
        for connection in [*self._busy, *self._idle]:
            self._ended(connection, Failure("abandoned"), False)
        await asyncio.gather(*openings, asyncio.sleep(0), return_exceptions=True)

    def _reusable(self, now_s: float) -> "_Connection | None":
        while self._idle:
            connection, since_s = self._idle.popitem()
            transport = connection.transport
            if now_s - since_s < KEEPALIVE_S and transport and not transport.is_closing():
                return connection
            connection.close()
        return None

    async def _open(self, connection: "_Connection", request: bytes) -> None:
        try:
            transport, _ = await self._loop.create_connection(
                lambda: connection, self._host, self._port, ssl=self._tls
            )
            connection.opening = None
            transport.write(request)
        # uvloop raises RuntimeError for a write to a connection that was closed at once.
        except (OSError, UnicodeError, RuntimeError) as error:
            connection.opening = None
            is_ours = isinstance(error, OSError) and error.errno in _OUT_OF_SOCKETS
            self._ended(connection, Failure(UNSENT if is_ours else "connection", str(error)), False)

    def _ended(self, connection: "_Connection", result: bytes | Failure, reusable: bool) -> None:
        request = self._busy.pop(connection, None)
        if request and reusable:
            self._idle[connection] = monotonic()
        else:
            self._idle.pop(connection, None)
            connection.close()
        if not self._busy:
            self._drained.set()
        if request:
            self._done(request[1], result)

    def _time_out(self) -> None:
        self._timer = None
        for connection, (deadline_s, _) in list(self._busy.items()):
            if (left_s := deadline_s - monotonic()) > 0:
                self._timer = self._loop.call_later(max(left_s, 0.01), self._time_out)
                return
            self._ended(connection, Failure("timeout", "no reply in time"), False)


class _Connection(asyncio.Protocol):
    """The `on_` methods are the parser's callbacks."""

    def __init__(self, ended: Callable[["_Connection", bytes | Failure, bool], None]) -> None:
        self.transport: asyncio.Transport | None = None
        self.opening: asyncio.Task[None] | None = None
        self._ended = ended
        self._parts: list[bytes] = []
        self.on_body = self._parts.append
        self._parser = httptools.HttpResponseParser(self)  # which looks its callbacks up now

    def close(self) -> None:
        if self.opening:
            self.opening.cancel()
        if self.transport:
            self.transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self._ended(self, Failure("connection", f"the reply is not HTTP: {error}"), False)

    def on_message_complete(self) -> None:
        status, body = self._parser.get_status_code(), b"".join(self._parts)
        self._parts.clear()
        if status == 200:
            self._ended(self, body, self._parser.should_keep_alive())
        elif status > 200:
            failure = Failure(f"http_{status}", body[:200].decode(errors="replace"))
            self._ended(self, failure, self._parser.should_keep_alive())

    def connection_lost(self, error: Exception | None) -> None:
        if self._parts and not error and not self._parser.should_keep_alive():
            self.on_message_complete()  # a reply without a length ends with its connection
        self._ended(self, Failure("connection", str(error or "closed by the server")), False)
