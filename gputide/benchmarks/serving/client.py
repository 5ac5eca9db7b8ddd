"""The cheapest client that Python allows, since it shares the cores with what it measures.

Requests are encoded beforehand, and each reply's callback sends the next: there are no tasks.
"""

import asyncio
import contextlib
import itertools
import time
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from dataclasses import dataclass, field

import httptools

from gputide.benchmarks.serving.workload import PATH

FULL = "full"
_PATIENCE_S = 20
_OPEN_LOOP_CONNECTIONS = 256

Address = tuple[str, int]


@dataclass(frozen=True)
class Target:
    """Connections are spread over the `addresses`. `judge` names the kind of a reply's body."""

    addresses: Sequence[Address]
    requests: Sequence[bytes]
    judge: Callable[[bytes], str]


def http_request(body: bytes) -> bytes:
    head = f"POST {PATH} HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
    return f"{head}content-length: {len(body)}\r\n\r\n".encode() + body


@dataclass
class Run:
    """What became of each request, and how long after it was due."""

    seconds: float
    kinds: list[str] = field(default_factory=list)
    latencies_ms: list[float] = field(default_factory=list)
    # Full answers that came within `seconds`.
    in_time: int = 0

    @property
    def requests_per_s(self) -> float:
        return self.in_time / self.seconds

    @property
    def answers(self) -> Counter[str]:
        return Counter(self.kinds)

    def note(self, kind: str, latency_s: float, *, in_time: bool) -> None:
        self.kinds.append(kind)
        self.latencies_ms.append(1000 * latency_s)
        self.in_time += in_time and kind == FULL


class Connection(asyncio.Protocol):
    """Carries one request at a time. `on_reply` hears of each exactly once."""

    _transport: asyncio.Transport

    def __init__(self, judge: Callable[[bytes], str], on_reply: "OnReply") -> None:
        self._judge = judge
        self._on_reply = on_reply
        self._parser = httptools.HttpResponseParser(self)
        self.is_open = True
        self.is_busy = False
        self.due_s = 0.0
        self.body = b""

    def send(self, request: bytes, due_s: float) -> None:
        self.is_busy, self.due_s, self.body = True, due_s, b""
        if self.is_open:
            self._transport.write(request)
        else:
            self._finish("disconnected")

    def close(self, kind: str) -> None:
        self.is_open = False
        self._transport.abort()
        self._finish(kind)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self._transport = transport

    def connection_lost(self, _: Exception | None) -> None:
        self.close("disconnected")

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, part: bytes) -> None:
        self.body += part

    def on_message_complete(self) -> None:
        status = self._parser.get_status_code()
        self._finish(self._judge(self.body) if status == 200 else f"http_{status}")

    def _finish(self, kind: str) -> None:
        if self.is_busy:
            self.is_busy = False
            self._on_reply(self, kind)


OnReply = Callable[[Connection, str], None]


async def closed_loop(target: Target, connections: int, seconds: float) -> Run:
    """Each connection asks again as soon as it has its answer."""
    run, requests = Run(seconds), itertools.cycle(target.requests)

    def on_reply(connection: Connection, kind: str) -> None:
        now_s = time.monotonic()
        run.note(kind, now_s - connection.due_s, in_time=now_s < stop_s)
        if now_s < stop_s and connection.is_open:
            connection.send(next(requests), now_s)

    async with _connected(target, connections, on_reply) as pool:
        stop_s = time.monotonic() + seconds
        for connection in pool:
            connection.send(next(requests), time.monotonic())
        await asyncio.sleep(seconds)
    return run


async def open_loop(target: Target, arrivals_s: Iterable[float], seconds: float) -> Run:
    """Requests fall due whatever the server does. A wait for a free connection is latency too."""
    run, requests = Run(seconds), itertools.cycle(target.requests)
    waiting, idle = deque[float](), list[Connection]()

    def on_reply(connection: Connection, kind: str) -> None:
        now_s = time.monotonic()
        run.note(kind, now_s - connection.due_s, in_time=now_s < start_s + seconds)
        if connection.is_open and waiting:
            connection.send(next(requests), waiting.popleft())
        elif connection.is_open:
            idle.append(connection)

    async with _connected(target, _OPEN_LOOP_CONNECTIONS, on_reply) as pool:
        idle += pool
        start_s = time.monotonic()
        for due_s in (start_s + offset_s for offset_s in arrivals_s):
            while (early_s := due_s - time.monotonic()) > 0:
                await asyncio.sleep(max(early_s, 0.001))  # uvloop would spin on less.
            if idle:
                idle.pop().send(next(requests), due_s)
            else:
                waiting.append(due_s)
        while waiting:
            run.note("unsent", time.monotonic() - waiting.pop(), in_time=False)
    return run


async def ask(target: Target, numbers: Sequence[int]) -> dict[int, bytes]:
    """The full answers to these requests, all sent at once so that they share batches."""
    bodies: dict[int, bytes] = {}

    def on_reply(connection: Connection, kind: str) -> None:
        if kind == FULL:
            bodies[asked[connection]] = connection.body

    async with _connected(target, len(numbers), on_reply) as pool:
        asked = dict(zip(pool, numbers, strict=True))
        for connection, number in asked.items():
            connection.send(target.requests[number], time.monotonic())
    return bodies


@contextlib.asynccontextmanager
async def _connected(
    target: Target, count: int, on_reply: OnReply
) -> AsyncIterator[list[Connection]]:
    """Leaving waits for the replies that are still to come."""
    loop, pool = asyncio.get_running_loop(), []
    try:
        for ip, port in itertools.islice(itertools.cycle(target.addresses), count):
            connecting = loop.create_connection(
                lambda: Connection(target.judge, on_reply), ip, port
            )
            pool.append((await connecting)[1])
        yield pool
        give_up_s = time.monotonic() + _PATIENCE_S
        while any(each.is_busy for each in pool) and time.monotonic() < give_up_s:
            await asyncio.sleep(0.005)
    finally:
        for connection in pool:
            connection.close("timeout")
