"""How much of a departure from the recent mean will last: all of a ramp, and none of mere noise."""

import math

_MEAN_OVER_S = 600
_HALF_LIFE_S = 86_400
# Until it has been watched for this long, a departure is taken to last.
_LEAST_WATCHED_S = 1800


class Persistence:
    def __init__(self) -> None:
        self.mean_rps = 0.0
        self._watched_s = 0.0
        # Faded sums for the regression of later departures on earlier ones.
        self._lasted = 0.0
        self._departed = 0.0

    @property
    def share(self) -> float:
        if self._watched_s < _LEAST_WATCHED_S or not self._departed:
            return 1.0
        return min(1.0, max(0.0, self._lasted / self._departed))

    def follow(self, rps: float, seconds: float) -> None:
        self.mean_rps += (1 - math.exp(-seconds / _MEAN_OVER_S)) * (rps - self.mean_rps)

    def learn(self, mean_rps: float, then_rps: float, now_rps: float, seconds: float) -> None:
        fade = 0.5 ** (seconds / _HALF_LIFE_S)
        self._watched_s += seconds
        self._lasted = fade * self._lasted + seconds * (then_rps - mean_rps) * (now_rps - mean_rps)
        self._departed = fade * self._departed + seconds * (then_rps - mean_rps) ** 2
