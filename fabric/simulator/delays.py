"""How long the simulated chassis takes."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

# Of a whole move. A real chassis takes about 7 s to detach and 13 s to attach.
DETACH_SHARE = 0.35

# From the published logs of an H3 Falcon 4005: the least, median, 95th percentile and most.
QUANTILES = (0, 0.5, 0.95, 1)
DETACH_S = (5.0, 7.2, 9.8, 13.4)
ATTACH_S = (6.0, 13.5, 16.8, 18.2)
LISTING_S = (1.0, 2.9, 5.4, 8.8)


@dataclass(frozen=True)
class Delays:
    detach_s: Callable[[], float]
    attach_s: Callable[[], float]
    listing_s: Callable[[], float]

    @classmethod
    def fixed(cls, move_s: float) -> "Delays":
        detach_s = move_s * DETACH_SHARE
        return cls(lambda: detach_s, lambda: move_s - detach_s, lambda: 0)

    @classmethod
    def measured(cls, dice: random.Random) -> "Delays":
        def draw(times_s: tuple[float, ...]) -> float:
            weights = [high - low for low, high in pairwise(QUANTILES)]
            return dice.uniform(*dice.choices(list(pairwise(times_s)), weights)[0])

        return cls(lambda: draw(DETACH_S), lambda: draw(ATTACH_S), lambda: draw(LISTING_S))
