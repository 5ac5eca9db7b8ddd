"""Items grouped by the direction of their embeddings, so that a query can look at a few groups."""

import math

import numpy as np

from gputide.models.inference.lists import Floats, Ints

# With no more than this, building takes time in proportion to the catalogue.
_MOST_CLUSTERS = 1024
_SAMPLES_EACH = 32
_ROUNDS = 5
_ITEMS_AT_ONCE = 2048


class Clusters:
    """Spherical k-means. Its seed is fixed, so that every gateway finds the same clusters."""

    def __init__(self, embeddings: Floats, lengths: Floats) -> None:
        rng = np.random.default_rng(0)
        count = min(_MOST_CLUSTERS, len(embeddings), 4 * math.isqrt(len(embeddings)))
        sample = rng.permutation(len(embeddings))[: count * _SAMPLES_EACH]
        directions = embeddings[sample] / lengths[sample, None]
        centres = directions[:count]
        for _ in range(_ROUNDS):
            members, starts = _grouped(directions, centres)
            centres = np.add.reduceat(directions[members], starts)
            centres /= np.linalg.norm(centres, axis=1, keepdims=True).clip(min=1e-12)
        self._members, self._starts = _grouped(embeddings, centres)
        self._sizes = np.diff(self._starts, append=len(embeddings))
        groups = np.split(self._members, self._starts[1:])
        # A query's product with a mean is the average of its products with the members.
        self.means: Floats = np.stack([(1 / lengths[g]) @ embeddings[g] / len(g) for g in groups])

    def highest(self, values: Floats) -> Floats:
        """Each cluster's highest, of a value for each item."""
        return np.maximum.reduceat(values[self._members], self._starts)

    def members(self, promise: Floats, wanted: int) -> Ints:
        """Those of the most promising clusters, `wanted` in all."""
        ranked = (-promise).argsort()
        ends = self._sizes[ranked].cumsum()
        ranked = ranked[: ends.searchsorted(wanted) + 1]
        sizes, ends = self._sizes[ranked], ends[: len(ranked)]
        places = (self._starts[ranked] - ends + sizes).repeat(sizes) + np.arange(ends[-1])
        members: Ints = self._members.take(places[:wanted])
        return members


def _grouped(vectors: Floats, centres: Floats) -> tuple[Ints, Ints]:
    """The vectors' indices by nearest centre, and where each centre that has any begins."""
    blocks = (vectors[n : n + _ITEMS_AT_ONCE] for n in range(0, len(vectors), _ITEMS_AT_ONCE))
    nearest = np.concatenate([(block @ centres.T).argmax(axis=1) for block in blocks])
    members = nearest.astype(np.int16).argsort(kind="stable")
    return members, np.flatnonzero(np.diff(nearest[members], prepend=-1))
