"""The network: from a shopper's orders to a logit for each item of the next one."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from gputide.models.history import KINDS
from gputide.models.network.inputs import OrderGrid
from gputide.models.network.transformer import CausalTransformer


@dataclass(frozen=True)
class NetworkShape:
    """The transformer reads the newest `context` orders. No logit exceeds `sharpness`."""

    items: int
    width: int = 64
    layers: int = 2
    heads: int = 2
    context: int = 48
    dropout: float = 0.3
    sharpness: float = 12.0


class NextOrderNetwork(nn.Module):
    def __init__(self, shape: NetworkShape) -> None:
        super().__init__()
        self.shape = shape
        self.item_embeddings = nn.Parameter(torch.randn(shape.items, shape.width) * 0.02)
        self.kind_embeddings = nn.Parameter(torch.zeros(len(KINDS), shape.width))
        self.transformer = CausalTransformer(
            width=shape.width,
            layers=shape.layers,
            heads=shape.heads,
            context=shape.context,
            dropout=shape.dropout,
        )

    def forward(self, grid: OrderGrid, candidates: Tensor) -> Tensor:
        """For training: logits, (cells, candidates), for what follows every order of the grid."""
        states = self._states(grid, outputs=grid.owners.shape[1])
        return states @ functional.normalize(self.item_embeddings.index_select(0, candidates)).T

    def newest_states(self, grid: OrderGrid) -> Tensor:
        """For serving: one state a row. Its product with `item_directions` gives the logits."""
        return self._states(grid, outputs=1)

    def item_directions(self) -> Tensor:
        return functional.normalize(self.item_embeddings.detach())

    def _states(self, grid: OrderGrid, outputs: int) -> Tensor:
        lines = self.item_embeddings.index_select(0, grid.items)
        lines = lines + self.kind_embeddings.index_select(0, grid.kinds)
        # An order is the sum of its lines, so their sequence cannot matter.
        orders = lines.new_zeros(grid.owners.numel(), self.shape.width)
        orders = orders.index_add(0, grid.cells, lines).view(*grid.owners.shape, -1)
        states = self.transformer(orders, grid.owners, outputs).flatten(0, 1)
        # Cosines keep a rare item from winning its few orders by growing a long vector.
        return functional.normalize(states) * self.shape.sharpness
