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
        # The routes that `states` reports on. What it says of any other is out of date.
        self._reported: set[str] = set()
        self._syncing = asyncio.Lock()
        self._log = TrafficLog(max(calm_s, gate.EVIDENCE_WINDOW_S), gate.STALE_AFTER_S)
        self.states: Sequence[GatewayState] = ()
        self.observed_at_s = clock()

    def add(self, gpu: str, host: str) -> None:
        self._routes[gpu] = Route(gpu, host)

    def remove(self, gpu: str) -> None:
        self._routes.pop(gpu, None)
        self._reported.discard(gpu)

    async def sync(self) -> None:
        """Counts from only some of the gateways are no evidence, so all must answer."""
        async with self._syncing:
            routes = list(self._routes.values())
            calls = [asyncio.create_task(gateway.sync(routes)) for gateway in self._gateways]
            # All end before the lock is freed, so that an old table never lands after a new one.
            await asyncio.gather(*calls, return_exceptions=True)
            self.states = [call.result() for call in calls]
            self._reported = {route.gpu for route in routes} & self._routes.keys()
            self._log.record(self._clock(), [state.counts for state in self.states])
            # A lone reading gives no rate, so gateways that answer only now and then are silent.
            if self._log.has_evidence:
                self.observed_at_s = self._clock()

    def traffic(self) -> Traffic:
        return self._log.traffic()

    def ranker_rps(self, gpu: str) -> float:
        """Zero unless every gateway routes to it."""
        if gpu not in self._reported:
            return 0.0
        return min((state.rankers.get(gpu, 0.0) for state in self.states), default=0.0)

    def cpu_rps(self) -> float:
        return sum(state.cpu_rps for state in self.states)
