"""Scores every item as a shopper's next one, from taste, repeat buying and popularity."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gputide.models.network.histories import PADDING
from gputide.models.network.transformer import CausalTransformer


@dataclass(frozen=True)
class NetworkShape:
    """The transformer reads the newest `context` events, the repeat term `history_length`."""

    items: int
    width: int = 64
    layers: int = 1
    heads: int = 2
    context: int = 32
    history_length: int = 256


class NextItemNetwork(nn.Module):
    def __init__(self, shape: NetworkShape) -> None:
        super().__init__()
        self.shape = shape
        self.item_embeddings = nn.Parameter(torch.randn(shape.items, shape.width) * 0.02)
        self.transformer = CausalTransformer(
            width=shape.width, layers=shape.layers, heads=shape.heads, context=shape.context
        )
        # How far to trust repeats and popularity depends on the shopper. Both start at one, so
        # that a network with nothing to learn from still gives a sensible answer.
        self.trust = nn.Linear(shape.width, 2)
        nn.init.zeros_(self.trust.weight)
        nn.init.ones_(self.trust.bias)
        # An event of age a counts as exp(level) * (1 + a) ** -fade towards a repeat.
        self.repeat_level = nn.Parameter(torch.tensor(3.0))
        self.repeat_fade = nn.Parameter(torch.tensor(0.1))

    def forward(self, histories: Tensor, popularity: Tensor) -> Tensor:
        """Logits, (batch, items), for packed histories.

        `popularity` holds each item's recent count, for all rows or for each.
        """
        present = histories != PADDING
        items = histories.clamp(min=0)
        context = self.shape.context
        events = nn.functional.embedding(items[:, :context], self.item_embeddings)
        shopper = self.transformer(events, present[:, :context])[:, 0]
        shopper = shopper * self.shape.width**-0.5
        repeat_trust, popularity_trust = self.trust(shopper).chunk(2, dim=1)
        logits: Tensor = (
            shopper @ self.item_embeddings.T
            + repeat_trust * self._repeat_counts(items, present).log1p()
            + popularity_trust * popularity.log1p()
        )
        return logits

    def _repeat_counts(self, items: Tensor, present: Tensor) -> Tensor:
        log_age = torch.arange(items.shape[1], device=items.device).log1p()
        weights = (self.repeat_level - self.repeat_fade * log_age).exp() * present
        return weights.new_zeros(len(items), self.shape.items).scatter_add_(1, items, weights)
