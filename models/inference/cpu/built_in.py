"""The built-in model on the CPU: what exact scoring and the shortlist share."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from gputide.models.inference.cpu.events import Events
from gputide.models.inference.cpu.mixing import FoldedMixer
from gputide.models.inference.cpu.pairs import PairFinder, Pairs
from gputide.models.inference.cpu.states import States
from gputide.models.inference.lists import Ask, Floats, Ranking, in_parts
from gputide.models.trained_model import TrainedModel


class Examined(NamedTuple):
    """A query's product with an item's direction is that item's weighted logit."""

    asks: Sequence[Ask]
    mixer: FoldedMixer
    queries: Floats
    pairs: Pairs


class BuiltIn:
    def __init__(self, model: TrainedModel) -> None:
        for module in (model.network, model.shopper_mixer, model.cart_mixer):
            module.cpu()
        self.embeddings: Floats = model.network.item_embeddings.detach().numpy()
        self.lengths: Floats = (
            torch.from_numpy(self.embeddings).norm(dim=1).clamp(min=1e-12).numpy()
        )
        log_counts = np.log1p(model.counts.items.numpy().T, order="C")
        # By whether the history is a cart.
        self.mixers = [FoldedMixer(m, log_counts) for m in (model.shopper_mixer, model.cart_mixer)]
        self.pairs = PairFinder(model.counts)
        self._states = States(model.network)

    def lists(
        self, asks: Sequence[Ask], most_rows: int, rank: Callable[[Examined], list[Ranking]]
    ) -> list[Ranking]:
        """Has `rank` answer a few shoppers, or a few carts, at a time."""
        answers: list[list[Ranking]] = [[], []]
        for is_cart, mixer in enumerate(self.mixers):
            for part in in_parts([a for a in asks if a.history.is_cart == is_cart], most_rows):
                events = Events([ask.history for ask in part])
                queries = self._states(events) * mixer.logit_weight
                answers[is_cart] += rank(Examined(part, mixer, queries, self.pairs(events)))
        remaining = list(map(iter, answers))
        return [next(remaining[ask.history.is_cart]) for ask in asks]
