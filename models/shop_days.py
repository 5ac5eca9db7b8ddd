"""Time in the data: days without events don't count, and the clock plays no part."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

DAY_US = 86_400 * 1_000_000


@dataclass(frozen=True)
class ShopDays:
    """`dates` are the days that have events, counted from 1970 and sorted."""

    dates: NDArray[np.int64]

    @classmethod
    def of(cls, times_us: NDArray[np.int64]) -> Self:
        return cls(np.unique(times_us // DAY_US))

    def days(self, times_us: NDArray[np.int64]) -> NDArray[np.float64]:
        """Days with events before each time. Later dates count if these times fall on them."""
        dates, rest_us = np.divmod(times_us, DAY_US)
        whole = self.dates.searchsorted(dates)
        is_known = self.dates.take(whole, mode="clip") == dates
        if (is_later := whole == len(self.dates)).any():
            whole += np.unique(dates[is_later]).searchsorted(dates)
        days: NDArray[np.float64] = whole + rest_us / DAY_US * (is_known | is_later)
        return days
