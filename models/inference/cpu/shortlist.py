"""Scores a few thousand likely items in place of a catalogue that is too large for the CPU."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gputide.models.inference.cpu.built_in import BuiltIn, Examined
from gputide.models.inference.cpu.clusters import Clusters
from gputide.models.inference.cpu.events import run_starts
from gputide.models.inference.cpu.mixing import FoldedMixer
from gputide.models.inference.cpu.ranking import best_items
from gputide.models.inference.lists import Ask, Floats, Ints, Mask, Ranking

_MOST_ROWS = 64


class Sizes(NamedTuple):
    """`popular` covers the API's furthest page. So pages share a shortlist, and fit together."""

    popular: int = 2048
    nearest: int = 2048


class _Order(NamedTuple):
    """For one mixer: items by their base, and the highest base of the rest in each cluster."""

    most_popular_first: Ints
    cluster_bases: Floats


class ShortlistLister:
    """The items with evidence, the most popular and the nearest, each with its exact score."""

    def __init__(self, model: BuiltIn, sizes: Sizes) -> None:
        self._model, self._sizes = model, sizes
        self._clusters = Clusters(model.embeddings, model.lengths)
        self._orders = {mixer: self._order(mixer) for mixer in model.mixers}

    def __call__(self, asks: Sequence[Ask], k: int) -> list[Ranking]:
        return self._model.lists(asks, _MOST_ROWS, lambda some: self._rank(some, k))

    def _order(self, mixer: FoldedMixer) -> _Order:
        ranked = (-mixer.base).argsort(kind="stable")
        rest = mixer.base.copy()
        rest[ranked[: self._sizes.popular]] = rest[ranked[-1]]
        return _Order(ranked, self._clusters.highest(rest))

    def _rank(self, examined: Examined, k: int) -> list[Ranking]:
        asks, mixer, queries, pairs = examined
        order = self._orders[mixer]
        promises = queries @ self._clusters.means.T + order.cluster_bases
        linked = np.split(pairs.items, pairs.bounds[1:-1])
        logits = [self._logits(items, query) for items, query in zip(linked, queries, strict=True)]
        boosts = np.split(mixer.boosts(pairs, np.concatenate(logits)), pairs.bounds[1:-1])
        passing = {id(ask.allowed): ask.allowed for ask in asks}
        counts = {key: self._count(mask) for key, mask in passing.items()}

        lists = []
        for row, ask in enumerate(asks):
            likely = self._likely(ask, counts[id(ask.allowed)], k, order, promises[row])
            items = np.sort(np.concatenate([linked[row], *likely]))
            items = items[run_starts(items)]
            scores = self._logits(items, queries[row])
            scores[items.searchsorted(linked[row])] += boosts[row]
            scores += mixer.base.take(items)
            if ask.allowed is not None:
                scores[~ask.allowed.take(items)] = -math.inf
            if len(ask.excluded):
                places = items.searchsorted(ask.excluded).clip(max=len(items) - 1)
                scores[places[items[places] == ask.excluded]] = -math.inf
            [best] = best_items(scores[None], k)
            lists.append([(int(items[place]), score) for place, score in best])
        return lists

    def _count(self, allowed: Mask | None) -> int:
        return len(self._model.embeddings) if allowed is None else int(np.count_nonzero(allowed))

    def _likely(self, ask: Ask, passing: int, k: int, order: _Order, promise: Floats) -> list[Ints]:
        """The fewer items pass the filter, the further it looks. If few do, it takes them all."""
        popular, allowed = max(self._sizes.popular, k) + len(ask.excluded), ask.allowed
        if allowed is None:
            nearest = self._clusters.members(promise, self._sizes.nearest)
            return [order.most_popular_first[:popular], nearest]
        if passing <= popular + self._sizes.nearest:
            return [allowed.nonzero()[0]]
        nearest = self._clusters.members(promise, self._sizes.nearest * len(allowed) // passing)
        nearest = nearest[allowed.take(nearest)][: self._sizes.nearest]
        return [_first_allowed(order.most_popular_first, allowed, popular), nearest]

    def _logits(self, items: Ints, query: Floats) -> Floats:
        # Unlike a matrix product, this rounds an item's score the same wherever it is in the list.
        products: Floats = np.einsum("ij,j->i", self._model.embeddings.take(items, axis=0), query)
        return products / self._model.lengths.take(items)


def _first_allowed(items: Ints, allowed: Mask, wanted: int) -> Ints:
    reach = 2 * wanted
    while len(found := items[:reach][allowed.take(items[:reach])]) < wanted and reach < len(items):
        reach *= 4
    return found[:wanted]
