"""What each step trains on and how fast. The step alone decides, so a run can resume anywhere."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gputide.models.settings import TrainingSettings
from gputide.models.training.samples import count_batches

_WARM_UP_SHARE = 0.03
_REHEARSAL_SHARE = 0.7
_AVERAGED_SHARE = 0.15


class Visit(NamedTuple):
    """Steps in a row on one shard, which has so many `batches`. `first_batch` is the first's."""

    rehearsal: bool
    epoch: int
    shard: int
    batches: int
    first_batch: int
    steps: range


class Schedule:
    """The first steps are a rehearsal, without the orders that the mixers are fitted on.

    `rehearsal` and `everything` have each shard's number of samples.
    """

    def __init__(
        self,
        rehearsal: Sequence[int],
        everything: Sequence[int],
        context: int,
        settings: TrainingSettings,
    ) -> None:
        self.seed = settings.seed
        self.row_length = min(context, settings.batch_size)
        self._learning_rate = settings.learning_rate
        sizes = self.row_length, settings.batch_size, len(everything)
        self._rehearsal, self._everything = (
            np.array([count_batches(n, *sizes) for n in samples])
            for samples in (rehearsal, everything)
        )
        self.steps = min(settings.epochs * int(self._everything.sum()), settings.max_steps)
        self.rehearsal_steps = round(self.steps * _REHEARSAL_SHARE)

    def visits(self, step: int) -> Iterator[Visit]:
        """From this step on. Each epoch takes the shards in a new sequence."""
        while step < self.steps:
            rehearsal = step < self.rehearsal_steps
            batches = self._rehearsal if rehearsal else self._everything
            epoch, place = divmod(step, int(batches.sum()))
            shards = np.random.default_rng([self.seed, epoch, 0, 1]).permutation(len(batches))
            ends = batches[shards].cumsum()
            turn = ends.searchsorted(place, side="right")
            shard, left = int(shards[turn]), int(ends[turn]) - place
            size = int(batches[shard])
            end = min(step + left, self.rehearsal_steps if rehearsal else self.steps)
            yield Visit(rehearsal, epoch, shard, size, size - left, range(step, end))
            step = end

    def learning_rate_at(self, step: int) -> float:
        """Rises briefly and then stays: averaging the weights does the work of a decay."""
        return self._learning_rate * min(1, (step + 1) / (_WARM_UP_SHARE * self.steps))

    def averaging_rate_at(self, step: int) -> float:
        """The share of this step's weights in the running average."""
        return min(1, 1 / (_AVERAGED_SHARE * (step + 1)))
