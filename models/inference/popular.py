"""The popular list, as two arrays: a million tuples would take 120 MB."""

from collections.abc import Iterator, Sequence
from typing import overload

import numpy as np

from gputide.models.inference.lists import Floats

_AT_ONCE = 1024


class Popular(Sequence[tuple[int, float]]):
    """Every item with its recent count, highest first."""

    def __init__(self, counts: Floats) -> None:
        self.items = np.argsort(-counts, kind="stable")
        self.counts = counts[self.items]

    def __len__(self) -> int:
        return len(self.items)

    @overload
    def __getitem__(self, index: int) -> tuple[int, float]: ...

    @overload
    def __getitem__(self, index: slice) -> list[tuple[int, float]]: ...

    def __getitem__(self, index: int | slice) -> tuple[int, float] | list[tuple[int, float]]:
        if isinstance(index, slice):
            return list(zip(self.items[index].tolist(), self.counts[index].tolist(), strict=True))
        return int(self.items[index]), float(self.counts[index])

    def __iter__(self) -> Iterator[tuple[int, float]]:
        for start in range(0, len(self), _AT_ONCE):
            yield from self[start : start + _AT_ONCE]
