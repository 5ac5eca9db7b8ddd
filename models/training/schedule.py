"""What each step trains on and how fast. The step alone decides, so a run can resume anywhere."""

import math
from functools import lru_cache

import numpy as np

from gputide.models.settings import TrainingSettings
from gputide.models.training.event_log import Ints

_WARM_UP_SHARE = 0.05


class Schedule:
    def __init__(self, samples: int, settings: TrainingSettings) -> None:
        self._samples = samples
        self._settings = settings
        self._steps_per_epoch = math.ceil(samples / settings.batch_size)
        all_epochs = settings.epochs * self._steps_per_epoch
        self.steps = min(all_epochs, settings.max_steps or all_epochs)

    def samples_at(self, step: int) -> Ints:
        """The batch of all ranks together. An epoch's batches differ in size by one at most."""
        epoch, position = divmod(step, self._steps_per_epoch)
        shuffled = _shuffled(self._samples, self._settings.seed, epoch)
        return shuffled[position :: self._steps_per_epoch]

    def learning_rate_at(self, step: int) -> float:
        """Rises briefly, then falls in a line towards zero."""
        rising = (step + 1) / (_WARM_UP_SHARE * self.steps)
        falling = 1 - step / self.steps
        return self._settings.learning_rate * min(rising, falling)


@lru_cache(maxsize=1)
def _shuffled(samples: int, seed: int, epoch: int) -> Ints:
    return np.random.default_rng([seed, epoch]).permutation(samples)
