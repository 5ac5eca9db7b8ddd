"""Weighs the transformer against repeat buying, ties between items and popularity."""

import torch
from torch import Tensor, nn

from gputide.models.network.evidence import FEATURES, OWN_FEATURES, SHOPPER_FEATURES
from gputide.models.network.half_lives import ITEM_COUNTS

_HIDDEN = 32


class Mixer(nn.Module):
    """An item's score is its `base`, plus a `boost` if there is evidence about it.

    Unfitted, it gives a sensible answer: repeats, then tied and popular items.
    """

    def __init__(self) -> None:
        super().__init__()
        self.logit_weight = nn.Parameter(torch.tensor(0.5))
        self.count_weights = nn.Parameter(torch.eye(ITEM_COUNTS)[0] * 0.5)
        self.evidence_weights = nn.Parameter(torch.zeros(FEATURES))
        with torch.no_grad():
            self.evidence_weights[:2] = 0.5
            self.evidence_weights[OWN_FEATURES:] = 0.1
        self.pair_layer = nn.Linear(FEATURES + ITEM_COUNTS + 1, _HIDDEN)
        self.shopper_layer = nn.Linear(SHOPPER_FEATURES, _HIDDEN, bias=False)
        self.output_weights = nn.Parameter(torch.zeros(_HIDDEN))

    def base(self, logits: Tensor, log_counts: Tensor) -> Tensor:
        return (log_counts @ self.count_weights).addcmul(logits, self.logit_weight)

    def boost(
        self, features: Tensor, logits: Tensor, log_counts: Tensor, shoppers: Tensor, rows: Tensor
    ) -> Tensor:
        """For pairs of a history and an item; `rows` says which of the `shoppers` each is about."""
        # Inputs that are roughly centred, and of like size, fit in fewer steps.
        pairs = torch.cat([features, log_counts / 2 - 1.5, logits[:, None] / 4], dim=1)
        hidden = self.pair_layer(pairs).add_(self.shopper_layer(shoppers).index_select(0, rows))
        boosts: Tensor = features @ self.evidence_weights + hidden.relu_() @ self.output_weights
        return boosts
