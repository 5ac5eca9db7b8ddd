"""A causal transformer over rows of orders, where one row may hold several shoppers."""

import math

import torch
from torch import Tensor, nn


class CausalTransformer(nn.Module):
    """Knows how far apart two orders are, but not where they are in their row."""

    def __init__(
        self, *, width: int, layers: int, heads: int, context: int, dropout: float
    ) -> None:
        super().__init__()
        self.input_norm = nn.LayerNorm(width)
        self.dropout = nn.Dropout(dropout)
        self.blocks = nn.ModuleList(Block(width, heads, context, dropout) for _ in range(layers))
        self.output_norm = nn.LayerNorm(width)

    def forward(self, orders: Tensor, owners: Tensor, outputs: int) -> Tensor:
        """The states of each row's last `outputs` orders, from their owners' orders up to them.

        `orders` is (rows, length, width), oldest first; `owners` is (rows, length).
        """
        positions = torch.arange(orders.shape[1], device=orders.device)
        distances = positions[:, None] - positions
        visible = (distances >= 0) & (owners[:, None, :, None] == owners[:, None, None, :])
        mask, distances = torch.where(visible, 0.0, -math.inf), distances.clamp(min=0)
        states = self.dropout(self.input_norm(orders))
        *inner, last = self.blocks
        for block in inner:
            states = block(states, distances, mask)
        # Serving reads one state of the last block, and skipping the rest saves most of its cost.
        states = last(states, distances[-outputs:], mask[:, :, -outputs:])
        normed: Tensor = self.output_norm(states)
        return normed


class Block(nn.Module):
    """Pre-norm attention and feed-forward, for as many last orders as `distances` has rows."""

    def __init__(self, width: int, heads: int, context: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width, bias=False)
        # The first head starts with no liking for recent orders, and the last with a clear one.
        slopes = torch.linspace(0, -1, heads)
        self.distance_bias = nn.Parameter(slopes[:, None] * torch.arange(context).log1p())
        self.merge = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )
        self.dropout = nn.Dropout(dropout)

    def forward(self, states: Tensor, distances: Tensor, mask: Tensor) -> Tensor:
        outputs = len(distances)
        normed = self.attention_norm(states)
        query = self._split_heads(self.query(normed[:, -outputs:]))
        key, value = map(self._split_heads, self.key_value(normed).chunk(2, dim=-1))
        bias = self.distance_bias[:, distances] + mask
        attention = (bias + (query * query.shape[-1] ** -0.5) @ key.mT).softmax(dim=-1)
        attended = self.merge((attention @ value).transpose(1, 2).flatten(2))
        states = states[:, -outputs:] + self.dropout(attended)
        fed_forward: Tensor = states + self.dropout(self.feed_forward(states))
        return fed_forward

    def _split_heads(self, states: Tensor) -> Tensor:
        return states.view(*states.shape[:2], self.heads, -1).transpose(1, 2)
