"""Gathers waiting queries into batches. There is no timer: a free lane takes what is waiting."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from gputide.serving.errors import NotScoredError
from gputide.serving.scoring import MAX_BATCH, Query, Ranking, Scorer

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Lane:
    """A scorer as the batcher sees it."""

    scorer: Scorer
    capacity_rps: float
    slots: int = 1
    local: bool = True
    in_flight: int = 0


@dataclass(frozen=True)
class Patience:
    # For a free lane. Work that has waited longer is dropped before it costs anything.
    queue_s: float
    # The most work, at the lane's capacity, that goes into one batch.
    batch_s: float
    # For an answer, on top of the time that the work should take.
    answer_s: float


@dataclass(eq=False)
class _Waiting:
    query: Query
    answer: asyncio.Future[Ranking]
    expiry: asyncio.TimerHandle | None = None


class Batcher:
    def __init__(
        self, patience: Patience, on_outcome: Callable[[Lane, bool], None] = lambda *_: None
    ) -> None:
        self._patience = patience
        self._on_outcome = on_outcome
        self._lanes: deque[Lane] = deque()
        self._waiting: deque[_Waiting] = deque()
        self._calls: set[asyncio.Task[None]] = set()

    def add(self, lane: Lane) -> None:
        self._lanes.append(lane)
        self._dispatch()

    def remove(self, lane: Lane) -> None:
        """Batches under way finish. Without lanes, waiting queries are turned away at once."""
        self._lanes.remove(lane)
        while self._waiting and not self._lanes:
            self._expire(self._waiting[0])

    async def score(self, query: Query) -> Ranking:
        if not self._lanes:
            raise NotScoredError("no lane")
        loop = asyncio.get_running_loop()
        waiting = _Waiting(query, loop.create_future())
        self._waiting.append(waiting)
        self._dispatch()
        if self._waiting:
            waiting.expiry = loop.call_later(self._patience.queue_s, self._expire, waiting)
        return await waiting.answer

    def _dispatch(self) -> None:
        while self._waiting and (lane := self._least_busy()):
            lane.in_flight += 1
            call = asyncio.create_task(self._call(lane, self._take_batch(lane)))
            self._calls.add(call)
            call.add_done_callback(self._calls.discard)

    def _least_busy(self) -> Lane | None:
        self._lanes.rotate()  # Equals take turns.
        free = (lane for lane in self._lanes if lane.in_flight < lane.slots)
        return min(free, key=lambda lane: (lane.in_flight, not lane.local), default=None)

    def _take_batch(self, lane: Lane) -> list[_Waiting]:
        size = max(1, min(MAX_BATCH, int(lane.capacity_rps * self._patience.batch_s)))
        version = self._waiting[0].query.version
        batch: list[_Waiting] = []
        while self._waiting and len(batch) < size and self._waiting[0].query.version == version:
            batch.append(self._waiting.popleft())
            if expiry := batch[-1].expiry:
                expiry.cancel()
        return batch

    async def _call(self, lane: Lane, batch: list[_Waiting]) -> None:
        work_s = len(batch) * lane.slots / lane.capacity_rps
        try:
            async with asyncio.timeout(work_s + self._patience.answer_s):
                rankings = await lane.scorer.score([waiting.query for waiting in batch])
            for waiting, ranking in zip(batch, rankings, strict=True):
                if not waiting.answer.done():
                    waiting.answer.set_result(ranking)
            self._on_outcome(lane, True)
        except Exception as error:  # Whatever broke, the shopper must get the next best answer.
            log.warning("a batch of %d was not scored: %r", len(batch), error)
            self._on_outcome(lane, False)
        finally:
            for waiting in batch:
                _turn_away(waiting)
            lane.in_flight -= 1
            self._dispatch()

    def _expire(self, waiting: _Waiting) -> None:
        self._waiting.remove(waiting)
        if waiting.expiry:
            waiting.expiry.cancel()
        _turn_away(waiting)


def _turn_away(waiting: _Waiting) -> None:
    if not waiting.answer.done():
        waiting.answer.set_exception(NotScoredError("no answer in time"))
