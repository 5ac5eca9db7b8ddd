"""A rank's batches. One thread reads the next shard and another prepares the next steps."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gputide.models.training.event_log import EventLog, Ints
from gputide.models.training.ranks import Ranks
from gputide.models.training.recipes import Recipe
from gputide.models.training.samples import count_samples, shuffled_rows
from gputide.models.training.schedule import Schedule, Visit
from gputide.models.training.timing import Timer

# Steps are handed over in bundles, since waking a thread for each would cost more than it hides.
_BUNDLE_STEPS = 8
_BUNDLES_AHEAD = 2


class Step(NamedTuple):
    """`tensors` are a `Batch`'s inputs, targets and weights, or none if this rank has no share."""

    number: int
    samples: int
    seed: int
    tensors: list[Tensor]


class _Bundle(NamedTuple):
    shard: Future[EventLog]
    steps: Future[list[Step]]


@dataclass(frozen=True)
class Feed:
    """A step's batch is the same for any number of ranks; each takes a share of its rows.

    `read` gives a shard by its number, and by whether it is for the rehearsal.
    """

    read: Callable[[int, bool], EventLog]
    schedule: Schedule
    recipe: Recipe
    ranks: Ranks
    device: torch.device
    timer: Timer

    def steps(self, first: int) -> Generator[Step, None, None]:
        with ExitStack() as threads:
            reader, preparer = (ThreadPoolExecutor(1, name) for name in ("read", "prepare"))
            for pool in (reader, preparer):
                threads.callback(pool.shutdown, cancel_futures=True)
            bundles = self._bundles(first, reader, preparer)
            ahead = deque(islice(bundles, _BUNDLES_AHEAD))
            while ahead:
                with self.timer.phase("read"):
                    ahead[0].shard.result()
                with self.timer.phase("prepare"):
                    steps = ahead.popleft().steps.result()
                    ahead.extend(islice(bundles, 1))
                yield from steps

    def _bundles(self, first: int, reader: Executor, preparer: Executor) -> Iterator[_Bundle]:
        # Looking at the next visit starts the reading of its shard.
        for current, _ in pairwise(chain(self._shards(first, reader), [None])):
            assert current is not None
            visit, shard = current
            rows = preparer.submit(self._shuffle, visit, shard)
            for start in range(0, len(visit.steps), _BUNDLE_STEPS):
                steps = visit.steps[start : start + _BUNDLE_STEPS]
                yield _Bundle(shard, preparer.submit(self._prepare, visit, steps, shard, rows))

    def _shards(self, first: int, reader: Executor) -> Iterator[tuple[Visit, Future[EventLog]]]:
        held = None
        for visit in self.schedule.visits(first):
            if held != (visit.shard, visit.rehearsal):
                held = visit.shard, visit.rehearsal
                shard = reader.submit(self._read, *held)
            yield visit, shard

    def _read(self, number: int, rehearsal: bool) -> EventLog:
        with self.timer.phase("read"):
            return self.read(number, rehearsal)

    def _shuffle(self, visit: Visit, shard: Future[EventLog]) -> Ints:
        log = shard.result()
        with self.timer.phase("prepare"):
            rng = np.random.default_rng([self.schedule.seed, visit.epoch, visit.shard])
            return shuffled_rows(log, self.schedule.row_length, rng)

    def _prepare(
        self, visit: Visit, steps: range, shard: Future[EventLog], shuffled: Future[Ints]
    ) -> list[Step]:
        log, rows = shard.result(), shuffled.result()
        offset = visit.first_batch - visit.steps.start
        with self.timer.phase("prepare"):
            return [self._step(step, log, rows[step + offset :: visit.batches]) for step in steps]

    def _step(self, number: int, log: EventLog, rows: Ints) -> Step:
        share = slice(self.ranks.own, None, self.ranks.count)
        rng, tensors = np.random.default_rng([self.schedule.seed, number]), []
        if samples := count_samples(rows[share]):
            inputs, targets, weights = self.recipe.batch(log, rows, share, rng)
            tensors = list(map(torch.from_numpy, [*inputs, targets, weights]))
        if self.device.type == "cuda":
            # A new thread would otherwise pin through GPU 0, and keep a context open there.
            with torch.cuda.device(self.device):
                tensors = [tensor.pin_memory() for tensor in tensors]
        return Step(number, samples, int(rng.integers(2**62)) + self.ranks.own, tensors)
