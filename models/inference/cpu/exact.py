"""Scores every item, a few histories at a time."""

from collections.abc import Sequence

import numpy as np
import torch

from gputide.models.custom.interface import history_length, padded
from gputide.models.custom.model import CustomModel
from gputide.models.inference.cpu.built_in import BuiltIn, Examined
from gputide.models.inference.cpu.ranking import best_items, strike_out
from gputide.models.inference.lists import Ask, Floats, Ranking, in_parts

_MOST_SCORES = 2**24
_MOST_ROWS = 64
_ITEMS_AT_ONCE = 1024


def _most_rows(items: int) -> int:
    return max(1, min(_MOST_ROWS, _MOST_SCORES // items))


class ExactLister:
    def __init__(self, model: BuiltIn) -> None:
        self.model = model
        items, width = model.embeddings.shape
        # The product is faster with a column for each item. Turning it in blocks spares the cache.
        self._directions = np.empty((width, items), np.float32)
        for start in range(0, items, _ITEMS_AT_ONCE):
            some = slice(start, start + _ITEMS_AT_ONCE)
            np.divide(model.embeddings[some].T, model.lengths[some], out=self._directions[:, some])

    def __call__(self, asks: Sequence[Ask], k: int) -> list[Ranking]:
        most_rows = _most_rows(len(self.model.embeddings))
        return self.model.lists(asks, most_rows, lambda some: best_items(self._scores(some), k))

    def _scores(self, examined: Examined) -> Floats:
        asks, mixer, queries, pairs = examined
        scores: Floats = queries @ self._directions
        boosts = mixer.boosts(pairs, scores.take(pairs.cells))
        np.add.at(scores.ravel(), pairs.cells, boosts)
        scores += mixer.base
        strike_out(scores, asks)
        return scores


class CustomLister:
    def __init__(self, model: CustomModel) -> None:
        self._network = model.network.cpu().eval()
        self._items, self._length = len(model.vocabulary.item_ids), history_length(model.network)

    @torch.inference_mode()
    def __call__(self, asks: Sequence[Ask], k: int) -> list[Ranking]:
        lists = []
        for part in in_parts(asks, _most_rows(self._items)):
            scores = self._network(padded([ask.history for ask in part], self._items, self._length))
            # A copy, as filters overwrite the scores, and they may be a view of the weights.
            own = scores.to(torch.float32, copy=True, memory_format=torch.contiguous_format).numpy()
            with np.errstate(invalid="ignore"):  # An infinite score may meet its penalty.
                strike_out(own, part)
            lists += best_items(own, k)
        return lists
