"""An open-loop load generator: requests leave on schedule, whatever became of earlier ones.

A generator that waits for replies slows down with the server, and so hides its stalls.
"""

import asyncio
import resource
from collections.abc import Iterator, Mapping, Sequence
from random import Random
from time import monotonic
from typing import Self

from gputide.loadtest.errors import LoadTestError
from gputide.loadtest.gateway_client import Failure, GatewayClient, recommend_url
from gputide.loadtest.recorder import Recorder
from gputide.loadtest.report import UNSENT, Answered, Failed, Outcome, Report
from gputide.loadtest.shapes import Stage, arrivals

MAX_IN_FLIGHT = 4096


class LoadGenerator:
    """Use it in `async with`: leaving the block waits for the outstanding replies."""

    _client: GatewayClient

    def __init__(
        self,
        url: str,
        bodies: Iterator[Mapping[str, object]],
        *,
        threshold_ms: float,
        test_traffic: bool = True,
        api_key: str | None = None,
        timeout_s: float = 10,
        seed: int = 0,
        max_in_flight: int | None = None,
    ) -> None:
        if not timeout_s > 0:
            raise LoadTestError(f"The timeout is {timeout_s:g}; give more than 0 seconds.")
        self._endpoint = recommend_url(url)
        self._bodies = bodies
        self._test_traffic = test_traffic
        self._api_key = api_key
        self._timeout_s = timeout_s
        self._rng = Random(seed)
        self._max_in_flight = _default_in_flight() if max_in_flight is None else max_in_flight
        self._in_flight: set[asyncio.Task[None]] = set()
        self._recorder = Recorder(threshold_ms)

    async def __aenter__(self) -> Self:
        self._client = GatewayClient(
            self._endpoint,
            test_traffic=self._test_traffic,
            timeout_s=self._timeout_s,
            api_key=self._api_key,
        )
        return self

    async def __aexit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            if error_type is None:  # after an error or Ctrl-C, nobody wants to wait
                await asyncio.gather(*self._in_flight)
        finally:
            for request in self._in_flight:
                request.cancel()
            await asyncio.gather(*self._in_flight, return_exceptions=True)
            await self._client.aclose()

    async def play(self, stages: Sequence[Stage]) -> None:
        """Return when the stages' time is over, without waiting for replies."""
        start_s = monotonic()
        self._recorder.start_playing(start_s)
        try:
            for offset_s in arrivals(stages, self._rng):
                await _sleep_until(start_s + offset_s)
                self._offer(due_s=start_s + offset_s)
            await _sleep_until(start_s + sum(stage.duration_s for stage in stages))
        finally:
            self._recorder.stop_playing(monotonic())

    def report(self) -> Report:
        """Everything so far."""
        return self._recorder.total(monotonic())

    def recent(self, seconds: float) -> Report:
        """The last few seconds, up to a minute."""
        return self._recorder.recent(seconds, monotonic())

    def _offer(self, due_s: float) -> None:
        body = next(self._bodies, None)
        if body is None:
            raise LoadTestError("The request bodies ran out; pass an iterator that never ends.")
        now_s = monotonic()
        self._recorder.record_offer(now_s)
        if len(self._in_flight) >= self._max_in_flight:
            self._recorder.record_outcome(Failed(UNSENT), now_s)
            return
        request = asyncio.create_task(self._request(body, due_s))
        self._in_flight.add(request)
        request.add_done_callback(self._in_flight.discard)

    async def _request(self, body: Mapping[str, object], due_s: float) -> None:
        outcome: Outcome = Failed("client_error")
        try:
            reply = await self._client.recommend(body)
            if isinstance(reply, Failure):
                outcome = Failed(reply.kind)
            else:
                # From when it was due: a shopper would not have waited for us to catch up.
                latency_ms = (monotonic() - due_s) * 1000
                outcome = Answered(latency_ms, reply.source, reply.model_version, reply.degraded)
        except asyncio.CancelledError:
            outcome = Failed("abandoned")
            raise
        finally:
            # Whatever went wrong, a request that vanished would flatter the report.
            self._recorder.record_outcome(outcome, monotonic())


async def _sleep_until(time_s: float) -> None:
    # This yields even when late, so that replies are still read while we catch up.
    await asyncio.sleep(max(time_s - monotonic(), 0))


def _default_in_flight() -> int:
    """Each request in flight needs a socket, and the rest of the process needs some too."""
    open_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if open_files == resource.RLIM_INFINITY:
        return MAX_IN_FLIGHT
    return min(MAX_IN_FLIGHT, open_files * 3 // 4)
