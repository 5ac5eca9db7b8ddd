"""Puts the transformer, the counts and a mixer together, plainly.

Training fits the mixers with this. Serving runs `models.inference`, which must agree with it.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from gputide.models.history import History
from gputide.models.network.counts import ShopCounts
from gputide.models.network.evidence import Evidence, gather_evidence
from gputide.models.network.inputs import Histories
from gputide.models.network.mixer import Mixer
from gputide.models.network.next_order import NextOrderNetwork


class Scorer:
    def __init__(self, network: NextOrderNetwork, counts: ShopCounts, device: torch.device) -> None:
        self._device = device
        self._network = network.to(device).eval()
        self._directions = self._network.item_directions()
        self._counts = counts.to(device)
        self._log_counts = self._counts.items.log1p()

    def examine(self, histories: Sequence[History]) -> tuple[Tensor, Evidence]:
        """What a mixer weighs: the transformer's logits, (histories, items), and the evidence."""
        batch = Histories.of(histories, self._device)
        states = self._network.newest_states(batch.grid(self._network.shape.context))
        return states @ self._directions.T, gather_evidence(batch, self._counts)

    def scores(self, histories: Sequence[History], mixer: Mixer) -> Tensor:
        """(histories, items)."""
        logits, (cells, features, shoppers) = self.examine(histories)
        rows = cells // logits.shape[1]
        log_counts = self._log_counts.index_select(0, cells - rows * logits.shape[1])
        boosts = mixer.boost(features, logits.take(cells), log_counts, shoppers, rows)
        return mixer.base(logits, self._log_counts).put_(cells, boosts, accumulate=True)
