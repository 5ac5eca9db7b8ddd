"""A causal transformer over events that are laid out newest first."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class CausalTransformer(nn.Module):
    def __init__(self, *, width: int, layers: int, heads: int, context: int) -> None:
        super().__init__()
        self.age_embeddings = nn.Parameter(torch.randn(context, width) * 0.02)
        self.blocks = nn.ModuleList(_Block(width, heads) for _ in range(layers))
        self.norm = nn.LayerNorm(width)

    def forward(self, events: Tensor, present: Tensor, outputs: int = 1) -> Tensor:
        """The states of the newest `outputs` events, each drawn from itself and older ones.

        `events` is (batch, age, width), and `present` is false at padding.
        """
        length = events.shape[1]
        older = torch.ones(length, length, dtype=torch.bool, device=events.device).triu()
        visible = older & present[:, None, None, :]
        states = events + self.age_embeddings[:length]
        *inner, last = self.blocks
        for block in inner:
            states = block(states, visible)
        # Nothing reads the last block's other states, so skipping them saves most of its cost.
        newest: Tensor = self.norm(last(states, visible[:, :, :outputs]))
        return newest


class _Block(nn.Module):
    """Pre-norm attention and feed-forward, for as many events as `visible` has rows."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width, bias=False)
        self.merge = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )

    def forward(self, states: Tensor, visible: Tensor) -> Tensor:
        outputs = visible.shape[2]
        normed = self.attention_norm(states)
        query = self._split_heads(self.query(normed[:, :outputs]))
        key, value = map(self._split_heads, self.key_value(normed).chunk(2, dim=-1))
        attended = functional.scaled_dot_product_attention(query, key, value, attn_mask=visible)
        states = states[:, :outputs] + self.merge(attended.transpose(1, 2).flatten(2))
        fed_forward: Tensor = states + self.feed_forward(states)
        return fed_forward

    def _split_heads(self, states: Tensor) -> Tensor:
        return states.view(*states.shape[:2], self.heads, -1).transpose(1, 2)
