"""What each step trains on and how fast. The step alone decides, so a run can resume anywhere."""

from gputide.models.settings import TrainingSettings
from gputide.models.training.samples import Samples

_WARM_UP_SHARE = 0.03
_REHEARSAL_SHARE = 0.7
_AVERAGED_SHARE = 0.15


class Schedule:
    """The first steps are a rehearsal, without the orders that the mixers are fitted on."""

    def __init__(self, rehearsal: Samples, everything: Samples, settings: TrainingSettings) -> None:
        self._rehearsal = rehearsal
        self._everything = everything
        self._settings = settings
        self.steps = min(settings.epochs * everything.batches, settings.max_steps)
        self.rehearsal_steps = round(self.steps * _REHEARSAL_SHARE)

    def samples_at(self, step: int) -> Samples:
        return self._rehearsal if step < self.rehearsal_steps else self._everything

    def learning_rate_at(self, step: int) -> float:
        """Rises briefly and then stays: averaging the weights does the work of a decay."""
        return self._settings.learning_rate * min(1, (step + 1) / (_WARM_UP_SHARE * self.steps))

    def averaging_rate_at(self, step: int) -> float:
        """The share of this step's weights in the running average."""
        return min(1, 1 / (_AVERAGED_SHARE * (step + 1)))
