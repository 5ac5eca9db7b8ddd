"""Sends the gateways the probes that `lending/probing.py` finds to be due."""

import asyncio
from collections.abc import Callable, Sequence

from gputide.controller.routing import Routing
from gputide.lending.probing import gateways_to_probe, may_need_probes
from gputide.lending.snapshot import Snapshot
from gputide.lending.traffic import TrafficLog
from gputide.serving.control import GatewayClient


class Prober:
    """Each gateway is probed by itself, so that a hung one slows no other."""

    def __init__(
        self,
        gateways: Sequence[GatewayClient],
        routing: Routing,
        traffic: TrafficLog,
        observe: Callable[[], Snapshot],
        clock: Callable[[], float],
    ) -> None:
        self._gateways = gateways
        self._routing = routing
        self._traffic = traffic
        self._observe = observe
        self._clock = clock
        self._probes: dict[int, asyncio.Task[None]] = {}

    def probe(self, *, has_jobs: bool) -> None:
        traffic, now_s = self._traffic, self._clock()
        records = {
            number: record
            for number, record in enumerate(traffic.gateways.records)
            if self._can_be_probed(number) and not record.cordoned
        }
        moved_at_s = {number: record.moved_at_s for number, record in records.items()}
        # One that has left a probe unanswered is probed until it answers, even with no job.
        due = {number for number, record in records.items() if record.is_stuck(now_s)}
        if has_jobs and may_need_probes(traffic.rps, moved_at_s, now_s):
            due.update(gateways_to_probe(self._observe(), moved_at_s, now_s))
        for number in due:
            records[number].probed(now_s)
            self._probes[number] = asyncio.create_task(self._gateways[number].probe())

    def _can_be_probed(self, number: int) -> bool:
        is_free = number not in self._probes or self._probes[number].done()
        return is_free and bool(self._routing.heard.get(self._gateways[number].url))
