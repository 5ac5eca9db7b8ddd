"""How much to add to a forecast, judged by how wrong it has been."""

import math

# Errors are counted in steps of this share of the load. A surge counts as the largest only: no
# margin could have covered it, and one that tried would lend nothing for days.
_STEP = 0.02
_STEPS = 50
_HALF_LIFE_S = 86_400
# Busy times are steadier, so errors grow more slowly than the load.
_GROWTH = 0.6
_LEAST_SHARE = 0.03
# A site that has just begun to watch knows nothing of its errors.
_FIRST_SHARE = 0.3
_FIRST_HALF_LIFE_S = 1800
# Errors are weighed against at least this much traffic, or a site's first jolt would rule for days.
_LEAST_JUDGED_S = 6 * 3600


class Margin:
    """The least margin that would have left only `tolerance` of past requests uncovered."""

    def __init__(self, tolerance: float) -> None:
        self._tolerance = tolerance
        self._watched_s = 0.0
        # Faded sums over time: of 1, of the load, and of the unit of error at each step.
        self._seconds = 0.0
        self._requests = 0.0
        self._errors = [0.0] * (_STEPS + 1)
        self._faded_at_s = 0.0
        self._units = 0.0

    def over(self, forecast_rps: float) -> float:
        first = _FIRST_SHARE * 0.5 ** (self._watched_s / _FIRST_HALF_LIFE_S)
        return max(max(_LEAST_SHARE, first) * forecast_rps, self._units * self._unit(forecast_rps))

    def learn(self, forecast_rps: float, rps: float, seconds: float) -> None:
        self._watched_s += seconds
        self._seconds += seconds
        self._requests += rps * seconds
        unit = self._unit(forecast_rps)
        error = (rps - forecast_rps) / unit if unit else 0.0
        if error > 0:
            self._errors[min(_STEPS, math.ceil(error / _STEP))] += unit * seconds
        if error > self._units or self._watched_s - self._faded_at_s >= _HALF_LIFE_S / 100:
            self._refit()

    def _unit(self, rps: float) -> float:
        usual = self._requests / self._seconds if self._seconds else 0.0
        return float(max(rps, usual / 20) ** _GROWTH * usual ** (1 - _GROWTH))

    def _refit(self) -> None:
        fade = 0.5 ** ((self._watched_s - self._faded_at_s) / _HALF_LIFE_S)
        self._faded_at_s = self._watched_s
        self._seconds *= fade
        self._requests *= fade
        self._errors = [fade * weight for weight in self._errors]
        judged = self._requests * max(1.0, _LEAST_JUDGED_S / self._seconds)
        step, beyond, uncovered = _STEPS, 0.0, 0.0
        while step > 0:
            beyond += self._errors[step]
            uncovered += beyond * _STEP
            if uncovered > self._tolerance * judged:
                break
            step -= 1
        self._units = step * _STEP
