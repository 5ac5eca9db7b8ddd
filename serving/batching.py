"""Gathers waiting queries into batches. None waits to fill: a free lane takes what is there."""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from gputide.serving.scoring import Query, Ranking, Scorer, Speed

log = logging.getLogger(__name__)

# A lane that gets no work cannot show that it has recovered, so its corrections lapse.
_CORRECTIONS_LAST_S = 60
# Waiting queries are split over a lane's slots only into batches of at least this size.
_LEAST_TO_SPLIT = 16
_MOST_WAITING = 2048
_LEAST_WAIT_S = 0.002


class Lane:
    """A scorer as the batcher sees it: its speed, and its `slots` for batches in flight."""

    def __init__(self, scorer: Scorer, speed: Speed, slots: int = 1, *, local: bool = True) -> None:
        self.scorer = scorer
        self.slots = slots
        self.local = local
        self.in_flight = 0
        self.queries_in_flight = 0
        # When it last answered, by the loop's clock.
        self.answered_s = -math.inf
        self.measured(speed)

    @property
    def speed(self) -> Speed:
        lapsed = time.monotonic() > self._corrected_until_s
        return self._measured if lapsed else self._corrected

    def measured(self, speed: Speed) -> None:
        self._measured = self._corrected = speed
        self._corrected_until_s = -math.inf

    def correct(self, size: int, took_s: float) -> None:
        self._corrected = self.speed.corrected(size, took_s)
        self._corrected_until_s = time.monotonic() + _CORRECTIONS_LAST_S


@dataclass(frozen=True)
class BatchTimeouts:
    # The wait for a free lane. A query that has waited longer is dropped before it costs anything.
    queue_s: float
    # The longest that one batch may take.
    batch_s: float
    # The wait for a lane's answer, on top of the time that the batch should take.
    answer_s: float


@dataclass(slots=True)
class _Waiting:
    query: Query
    answer: asyncio.Future[Ranking | None]
    until_s: float

    def settle(self, ranking: Ranking | None) -> None:
        if not self.answer.done():
            self.answer.set_result(ranking)


class Batcher:
    """Queues queries, and hands them in batches to whichever lane is least busy."""

    def __init__(
        self,
        timeouts: BatchTimeouts,
        on_outcome: Callable[[Lane, Exception | None], None] = lambda *_: None,
    ) -> None:
        """`on_outcome` hears of each batch, with its error if it was not scored."""
        self._timeouts = timeouts
        self._on_outcome = on_outcome
        self._lanes: deque[Lane] = deque()
        self._waiting: deque[_Waiting] = deque()
        self._calls: set[asyncio.Task[None]] = set()
        self._dispatching = False
        self._expiry: asyncio.TimerHandle | None = None

    @property
    def queued(self) -> int:
        return len(self._waiting)

    def capacity_rps(self, lane: Lane) -> float:
        return lane.speed.capacity_rps(self._timeouts.batch_s)

    def add(self, lane: Lane) -> None:
        self._lanes.append(lane)
        self._dispatch()

    def remove(self, lane: Lane) -> None:
        """Takes a lane out. Its batches finish; if it was the last, waiting queries get None."""
        self._lanes.remove(lane)
        while self._waiting and not self._lanes:
            self._waiting.popleft().settle(None)

    def score(self, query: Query, due_s: float) -> asyncio.Future[Ranking | None]:
        """The query's ranking, or None if the lanes are too busy, too slow or broken.

        `due_s` is by the loop's clock. A free lane takes even a query that is late, as that costs
        no other query its turn.
        """
        loop = asyncio.get_running_loop()
        answer: asyncio.Future[Ranking | None] = loop.create_future()
        if not self._lanes or len(self._waiting) >= _MOST_WAITING:
            answer.set_result(None)
            return answer
        until_s = min(loop.time() + self._timeouts.queue_s, due_s - self._timeouts.batch_s)
        self._waiting.append(_Waiting(query, answer, until_s))
        if not self._dispatching:
            # Dispatching waits for the end of this turn of the loop, so its requests share a batch.
            self._dispatching = True
            loop.call_soon(self._dispatch)
        return answer

    def _dispatch(self) -> None:
        self._dispatching = False
        while self._waiting and (lane := self._least_busy()):
            lane.in_flight += 1
            call = asyncio.create_task(self._call(lane, self._take_batch(lane)))
            self._calls.add(call)
            call.add_done_callback(self._calls.discard)
        if self._waiting and not self._expiry:
            loop = asyncio.get_running_loop()
            first_s = min(waiting.until_s for waiting in self._waiting)
            self._expiry = loop.call_later(max(first_s - loop.time(), _LEAST_WAIT_S), self._expire)

    def _expire(self) -> None:
        self._expiry = None
        self._drop_late()
        self._dispatch()

    def _drop_late(self) -> None:
        now_s, waited, self._waiting = asyncio.get_running_loop().time(), self._waiting, deque()
        for waiting in waited:
            if waiting.until_s > now_s:
                self._waiting.append(waiting)
            else:
                waiting.settle(None)

    def _least_busy(self) -> Lane | None:
        self._lanes.rotate()  # Equals take turns.
        free = (lane for lane in self._lanes if lane.in_flight < lane.slots)
        return min(free, key=lambda lane: (lane.in_flight, not lane.local), default=None)

    def _take_batch(self, lane: Lane) -> list[_Waiting]:
        # With one large batch, gateway and ranker would take turns to be idle.
        even = math.ceil((len(self._waiting) + lane.queries_in_flight) / lane.slots)
        size = min(lane.speed.batch_size(self._timeouts.batch_s), max(even, _LEAST_TO_SPLIT))
        version = self._waiting[0].query.version
        batch: list[_Waiting] = []
        while self._waiting and len(batch) < size and self._waiting[0].query.version == version:
            batch.append(self._waiting.popleft())
        lane.queries_in_flight += len(batch)
        return batch

    async def _call(self, lane: Lane, batch: list[_Waiting]) -> None:
        clock = asyncio.get_running_loop().time
        began_s = clock()
        # The expected time allows for another gateway's batch ahead of this one.
        work_s = max(2 * len(batch), lane.queries_in_flight) / self.capacity_rps(lane)
        try:
            async with asyncio.timeout(work_s + self._timeouts.answer_s):
                rankings = await lane.scorer.score([waiting.query for waiting in batch])
            # The lane's speed is corrected without the time spent behind another of our batches.
            lane.correct(len(batch), clock() - max(began_s, lane.answered_s))
            lane.answered_s = clock()
            for waiting, ranking in zip(batch, rankings, strict=True):
                waiting.settle(ranking)
            self._on_outcome(lane, None)
        except Exception as error:  # Whatever broke, the shopper must get the next best answer.
            log.warning("a batch of %d was not scored: %r", len(batch), error)
            self._on_outcome(lane, error)
        finally:
            for waiting in batch:
                waiting.settle(None)
            lane.in_flight -= 1
            lane.queries_in_flight -= len(batch)
            self._drop_late()
            self._dispatch()
