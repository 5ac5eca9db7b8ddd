"""An open-loop load generator: requests leave on schedule, whatever became of earlier ones.

A generator that waits for replies slows down with the server, and so hides its stalls.
"""

import asyncio
import resource
from collections.abc import Iterator, Sequence
from random import Random
from time import monotonic
from typing import Self

from gputide.loadtest.connections import Connections, Failure
from gputide.loadtest.errors import LoadTestError
from gputide.loadtest.recorder import Recorder
from gputide.loadtest.report import UNSENT, Answered, Failed, Outcome, Report
from gputide.loadtest.shapes import Stage, arrivals
from gputide.loadtest.strain import Strain, StrainGauge
from gputide.loadtest.target import Body, Target
from gputide.loadtest.timeline import Timeline

MAX_IN_FLIGHT = 4096
TIMEOUT_S = 10
# uvloop's timers count whole milliseconds, and a shorter sleep would spin.
_SHORTEST_SLEEP_S = 0.001
# While catching up, replies are read after this many requests.
_LONGEST_BURST = 32


class LoadGenerator:
    """Use it in `async with`: leaving the block waits for the outstanding replies.

    `test_traffic` and `api_key` are for a gateway's URL; a `Target` has its own.
    """

    _connections: Connections[float]

    def __init__(
        self,
        target: Target | str,
        bodies: Iterator[Body],
        *,
        threshold_ms: float,
        test_traffic: bool = True,
        api_key: str | None = None,
        timeout_s: float = TIMEOUT_S,
        seed: int = 0,
        max_in_flight: int | None = None,
        timeline: Timeline | None = None,
    ) -> None:
        if not timeout_s > 0:
            raise LoadTestError(f"The timeout is {timeout_s:g}; give more than 0 seconds.")
        if isinstance(target, str):
            target = Target(target, test_traffic=test_traffic, api_key=api_key)
        self._target = target
        self._bodies = bodies
        self._timeout_s = timeout_s
        self._rng = Random(seed)
        self._max_in_flight = _default_in_flight() if max_in_flight is None else max_in_flight
        self._recorder = Recorder(threshold_ms)
        self._gauge = StrainGauge(threshold_ms)
        self._timeline = timeline

    async def __aenter__(self) -> Self:
        self._connections = self._target.connect(self._timeout_s, self._on_reply)
        return self

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            if error_type is None:  # after an error or Ctrl-C, nobody wants to wait
                await self._connections.drain()
        finally:
            await self._connections.aclose()

    async def play(self, stages: Sequence[Stage]) -> None:
        """Return when the stages' time is over, without waiting for replies."""
        with self._gauge.running():
            start_s = monotonic()
            self._recorder.start_playing(start_s)
            try:
                await self._offer_all(start_s + each for each in arrivals(stages, self._rng))
                await _sleep_until(start_s + sum(stage.duration_s for stage in stages))
            finally:
                self._recorder.stop_playing(monotonic())

    @property
    def misses(self) -> int:
        """Requests so far that failed, or were answered late or degraded."""
        return self._recorder.misses

    def report(self) -> Report:
        """Everything so far."""
        return self._recorder.total(monotonic())

    def recent(self, seconds: float) -> Report:
        """The last few seconds, up to a minute."""
        return self._recorder.recent(seconds, monotonic())

    def strain(self) -> Strain:
        """Whether the generator kept up, in the plays that have ended."""
        return self._gauge.read(self.report().unsent)

    async def _offer_all(self, times_s: Iterator[float]) -> None:
        burst = 0
        for due_s in times_s:
            if due_s > monotonic() or burst == _LONGEST_BURST:
                await _sleep_until(due_s)
                burst = 0
            burst += 1
            self._offer(due_s)

    def _offer(self, due_s: float) -> None:
        body = next(self._bodies, None)
        if body is None:
            raise LoadTestError("The request bodies ran out; pass an iterator that never ends.")
        request, now_s = self._target.encode(body), monotonic()
        self._recorder.record_offer(now_s)
        self._gauge.record_lateness(now_s - due_s)
        if self._timeline:
            self._timeline.record_offer(due_s, now_s)
        if self._connections.in_flight < self._max_in_flight:
            self._connections.send(request, due_s)
        else:
            self._on_reply(due_s, Failure(UNSENT))

    def _on_reply(self, due_s: float, result: bytes | Failure) -> None:
        now_s = monotonic()
        # From when it was due: a shopper would not have waited for us to catch up.
        outcome = self._outcome(result, latency_ms=(now_s - due_s) * 1000)
        self._recorder.record_outcome(outcome, now_s)
        if self._timeline:
            self._timeline.record_outcome(outcome, due_s, now_s)

    def _outcome(self, result: bytes | Failure, latency_ms: float) -> Outcome:
        if isinstance(result, Failure):
            return Failed(result.kind)
        try:
            reply = self._target.read(result)
            return Answered(latency_ms, reply.source, reply.model_version, reply.degraded)
        except ValueError:
            return Failed("bad_reply")
        except Exception:  # Whatever went wrong, a request that vanished would flatter the report.
            return Failed("client_error")


async def _sleep_until(time_s: float) -> None:
    if time_s <= monotonic():
        await asyncio.sleep(0)
    while (left_s := time_s - monotonic()) > 0:
        await asyncio.sleep(max(left_s, _SHORTEST_SLEEP_S))


def _default_in_flight() -> int:
    """Each request in flight needs a socket, and the rest of the process needs some too."""
    open_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if open_files == resource.RLIM_INFINITY:
        return MAX_IN_FLIGHT
    return min(MAX_IN_FLIGHT, open_files * 3 // 4)
