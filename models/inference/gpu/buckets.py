"""The few shapes that batches are padded to, so that each can have its own CUDA graph."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from gputide.models.history import EVENT, MAX_EVENTS
from gputide.models.inference.lists import Ask

# Items are ranked in blocks of this many.
BLOCK = 64
_MOST_SCORES = 2**26


class Bucket(NamedTuple):
    rows: int
    events: int
    k: int


class Buckets(NamedTuple):
    """The sizes on offer, rising. The last `ks` covers the API's furthest page."""

    rows: tuple[int, ...] = (1, 4, 16, 64)
    events: tuple[int, ...] = (64, MAX_EVENTS)
    ks: tuple[int, ...] = (16, 128, 1536)

    def suiting(self, items: int) -> "Buckets":
        """With a bounded scores matrix, and no list longer than the catalogue."""
        rows = tuple(n for n in self.rows if n == 1 or n * items <= _MOST_SCORES)
        return self._replace(rows=rows, ks=tuple(sorted({min(k, items) for k in self.ks})))

    def largest_first(self) -> list[Bucket]:
        """In this order, later graphs fit in the memory that earlier ones took."""
        return [Bucket(*sizes) for sizes in product(self.rows, self.events, self.ks)][::-1]

    def holding(self, asks: Sequence[Ask], k: int) -> Bucket:
        events = max(len(ask.history.packed) for ask in asks) // EVENT.itemsize
        return Bucket(_fit(len(asks), self.rows), _fit(events, self.events), _fit(k, self.ks))


def columns_for(items: int) -> int:
    """Whole blocks, with at least one spare column for padding to write to."""
    return (items // BLOCK + 1) * BLOCK


def _fit(size: int, sizes: Sequence[int]) -> int:
    return next((each for each in sizes if each >= size), size)
