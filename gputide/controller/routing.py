"""Tells the gateways which rankers to use, and keeps what each of them last reported."""

import asyncio
import math
from collections.abc import Callable, Collection, Sequence

from gputide.lending.capacity import Capacity
from gputide.serving.control import GatewayClient, GatewayState, Route
from gputide.serving.errors import ServingError

# A gateway that takes longer is not waited for. Its reply is taken up in a later round.
_PATIENCE_S = 0.4
# The time that a gateway gets to warm its rankers, once it has started or come back.
_SETTLING_S = 30

# Takes the replies that are new, in the gateways' order. Returns which gateways to count on.
OnReading = Callable[[Sequence[GatewayState | None]], Collection[int]]


class _Line:
    """The calls to one gateway. They never overlap, so an old table never lands after a new one."""

    def __init__(self, gateway: GatewayClient, clock: Callable[[], float]) -> None:
        self.url = gateway.url
        self.call: asyncio.Task[None] | None = None
        self.is_prompt = True
        # Its last reply, and whether that was to the last call.
        self.state: GatewayState | None = None
        self.answers = False
        # The GPUs whose routes `state` reflects. What it says of any other GPU is out of date.
        self.reported: set[str] = set()
        self._gateway = gateway
        self._clock = clock
        self._asked: set[str] = set()
        self._unread: GatewayState | None = None
        self._settled_at_s = -math.inf

    @property
    def is_busy(self) -> bool:
        return bool(self.call and not self.call.done())

    @property
    def is_settled(self) -> bool:
        return self._clock() >= self._settled_at_s

    def send(self, routes: Sequence[Route]) -> None:
        if self.call:
            self.call.result()  # Raises what was no fault of the gateway's.
        self._asked = {route.gpu for route in routes}
        self.call = asyncio.create_task(self._sync(routes))

    def forget(self, gpu: str) -> None:
        self._asked.discard(gpu)
        self.reported.discard(gpu)

    def take_unread(self) -> GatewayState | None:
        unread, self._unread = self._unread, None
        return unread

    def unsettle(self) -> None:
        self._settled_at_s = self._clock() + _SETTLING_S

    async def _sync(self, routes: Sequence[Route]) -> None:
        began_s = self._clock()
        try:
            state = await self._gateway.sync(routes)
        except ServingError:
            self.answers = False
        else:
            if self.state and self.state.counts.run != state.counts.run:
                self.unsettle()
            self.state, self._unread, self.reported, self.answers = state, state, self._asked, True
        self.is_prompt = self._clock() - began_s <= _PATIENCE_S


class Routing:
    def __init__(
        self, gateways: Sequence[GatewayClient], on_reading: OnReading, clock: Callable[[], float]
    ) -> None:
        self._lines = [_Line(gateway, clock) for gateway in gateways]
        self._on_reading = on_reading
        self._routes: dict[str, Route] = {}
        # The rankers that are warm on the gateways that answer and run on Ray. The other
        # gateways do not count, so that they cannot hold up a recall.
        self.warm: set[str] = set()
        self._rps: dict[str, float] = {}
        self._last_known_rps: dict[str, float] = {}
        self._slowest_rps = 0.0
        self._capacity = Capacity(gateway_rps=0)
        self._syncing = asyncio.Lock()
        self._rounds = 0
        self._counted_on: Collection[int] = ()
        # Each gateway's state at the last try, by URL. None if it did not answer.
        self.heard: dict[str, GatewayState | None] = {}

    def add(self, gpu: str, host: str) -> None:
        self._routes[gpu] = Route(gpu, host)

    def remove(self, gpu: str) -> None:
        self._routes.pop(gpu, None)
        self._rps.pop(gpu, None)
        self.warm.discard(gpu)
        for line in self._lines:
            line.forget(gpu)

    async def sync(self) -> None:
        """Sends the gateways the routes, and takes their counts.

        It waits only for those that answer promptly. One that misses a change falls back by itself.
        """
        asked_in = self._rounds
        async with self._syncing:
            if self._rounds > asked_in:  # One that began meanwhile has told them this table.
                return
            self._rounds += 1
            routes = list(self._routes.values())
            free = [line for line in self._lines if not line.is_busy]
            for line in free:
                line.send(routes)
            if calls := [line.call for line in free if line.call and line.is_prompt]:
                await asyncio.wait(calls, timeout=_PATIENCE_S)
            self._take_stock()

    def ranker_rps(self, gpu: str) -> float:
        """A ranker's capacity. It is zero unless the gateways that count all route to it."""
        return self._rps.get(gpu, 0.0)

    def expected_rps(self, gpu: str) -> float:
        """A GPU's capacity when it last served; if it never has, that of the slowest other."""
        return self._last_known_rps.get(gpu, self._slowest_rps)

    def capacity(self) -> Capacity:
        return self._capacity

    def _take_stock(self) -> None:
        lines = self._lines
        self.heard = {line.url: line.state if line.answers else None for line in lines}
        # While none counts, the last that did stand: the policy sees the evidence grow stale.
        if counted_on := self._on_reading([line.take_unread() for line in lines]):
            self._counted_on = counted_on
        counted = [lines[number] for number in self._counted_on] or lines
        for line in set(lines).difference(counted):
            line.unsettle()
        states = [line.state for line in counted if line.state]
        self._capacity = Capacity(
            cpu_rps=sum(state.cpu_rps for state in states),
            gateway_rps=sum(state.gateway_rps or math.inf for state in states),
            lone_s=max((state.lone_s for state in states), default=0.0),
            burst_s=min((state.burst_s for state in states), default=0.0),
        )
        self._rps = _shared_rankers(counted)
        answering = [line for line in counted if line.answers]
        self.warm = set(_shared_rankers(answering or [line for line in lines if line.answers]))
        self._last_known_rps |= {gpu: rps for gpu, rps in self._rps.items() if rps}
        self._slowest_rps = min(self._last_known_rps.values(), default=0.0)


def _shared_rankers(lines: Sequence[_Line]) -> dict[str, float]:
    """The rankers that all of these gateways use, each at the lowest rate that any reports.

    One that runs without Ray, or is still warming its rankers, says nothing about them.
    """
    on_ray = [line for line in lines if line.state and not line.state.stand_in]
    reports = [
        {gpu: rps for gpu, rps in line.state.rankers.items() if gpu in line.reported}
        for line in [line for line in on_ray if line.is_settled] or on_ray
        if line.state
    ]
    shared = set(reports[0]).intersection(*reports[1:]) if reports else ()
    return {gpu: min(report[gpu] for report in reports) for gpu in shared}
