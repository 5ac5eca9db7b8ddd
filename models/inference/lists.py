"""What every way of scoring is asked, and what it answers."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gputide.models.history import History

Floats = NDArray[np.float32]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
# Items with their scores, best first.
Ranking = list[tuple[int, float]]


class Ask(NamedTuple):
    history: History
    excluded: Sequence[int]
    allowed: Mask | None


class Lister(Protocol):
    def __call__(self, asks: Sequence[Ask], k: int) -> list[Ranking]:
        """Ties go to the lower index, so a longer list extends a shorter one."""


def in_parts(asks: Sequence[Ask], most: int) -> Iterator[Sequence[Ask]]:
    """As few as will do, and of like size."""
    parts = -(-len(asks) // most)
    for part in range(parts):
        yield asks[part * len(asks) // parts : (part + 1) * len(asks) // parts]
