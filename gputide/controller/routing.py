"""Tells the gateways which rankers to use, and keeps what they last reported."""

import asyncio
from collections.abc import Callable, Sequence

from gputide.controller import gate
from gputide.controller.traffic import Traffic, TrafficLog
from gputide.serving.control import GatewayClient, GatewayState, Route


class Routing:
    def __init__(
        self, gateways: Sequence[GatewayClient], calm_s: float, clock: Callable[[], float]
    ) -> None:
        self._gateways = gateways
        self._clock = clock
        self._routes: dict[str, Route] = {}
        self._syncing = asyncio.Lock()
        self._log = TrafficLog(max(calm_s, gate.EVIDENCE_WINDOW_S), gate.STALE_AFTER_S)
        self.states: Sequence[GatewayState] = ()
        self.observed_at_s = clock()

    def add(self, gpu: str, host: str) -> None:
        self._routes[gpu] = Route(gpu, host)

    def remove(self, gpu: str) -> None:
        self._routes.pop(gpu, None)

    async def sync(self) -> None:
        """Counts from only some of the gateways are no evidence, so all must answer."""
        async with self._syncing:
            routes = list(self._routes.values())
            self.states = await asyncio.gather(*(g.sync(routes) for g in self._gateways))
            self.observed_at_s = self._clock()
            self._log.record(self.observed_at_s, [state.counts for state in self.states])

    def traffic(self) -> Traffic:
        return self._log.traffic()

    def ranker_rps(self, gpu: str) -> float:
        """Zero unless every gateway routes to it."""
        return min((state.rankers.get(gpu, 0.0) for state in self.states), default=0.0)

    def cpu_rps(self) -> float:
        return sum(state.cpu_rps for state in self.states)
