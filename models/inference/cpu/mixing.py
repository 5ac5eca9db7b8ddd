"""A `Mixer`, with its constants folded in. Inputs have a row a feature, so loops are long."""

import math

import numpy as np
import torch

from gputide.models.inference.cpu.pairs import Pairs
from gputide.models.inference.lists import Floats
from gputide.models.network.evidence import (
    FEATURES,
    OWN_FEATURES,
    OWN_SCALE,
    SHOPPER_FEATURES,
    TIE_FEATURES,
)
from gputide.models.network.half_lives import ITEM_COUNTS
from gputide.models.network.mixer import Mixer

# The rows of the inputs: ties, counts, the weighted logit, the shopper, ones, then own features.
_COUNTS = TIE_FEATURES
_LOGIT = _COUNTS + ITEM_COUNTS
_SHOPPER = _LOGIT + 1
_ONES = _SHOPPER + SHOPPER_FEATURES
_OWN = _ONES + 1
# The logit is recovered from its weighted value, which a weight of zero would not allow.
_LEAST_WEIGHT = 1e-12
# So that the hidden layer stays in the processor's cache.
_PAIRS_AT_ONCE = 1408


class FoldedMixer:
    """An item's score is `logit_weight` times its logit, plus its `base`, plus any boost."""

    @torch.no_grad()
    def __init__(self, mixer: Mixer, log_counts: Floats) -> None:
        """`log_counts` is (counts, items)."""
        weight = mixer.logit_weight.item()
        self.logit_weight = math.copysign(max(abs(weight), _LEAST_WEIGHT), weight)
        self._log_counts = log_counts
        # Not a matrix product, whose rounding may differ between items with equal counts.
        self.base: Floats = (mixer.count_weights.detach().numpy()[:, None] * log_counts).sum(axis=0)

        sizes = [OWN_FEATURES, TIE_FEATURES, ITEM_COUNTS, 1]
        own, ties, counts, logit = mixer.pair_layer.weight.split_with_sizes(sizes, dim=1)
        bias = mixer.pair_layer.bias - 1.5 * counts.sum(dim=1)
        columns = [ties, counts / 2, logit / (4 * self.logit_weight), mixer.shopper_layer.weight]
        hidden = torch.cat([*columns, bias[:, None], own], dim=1)
        direct = torch.zeros(hidden.shape[1])
        direct[:_COUNTS] = mixer.evidence_weights[OWN_FEATURES:FEATURES]
        direct[_OWN:] = mixer.evidence_weights[:OWN_FEATURES]
        self._hidden, self._direct = hidden.numpy(), direct.numpy()
        self._output = mixer.output_weights.detach().numpy()
        # NumPy's maximum is several times faster against an array than against a number.
        self._zeros = np.zeros(len(hidden) * _PAIRS_AT_ONCE, np.float32)

    def boosts(self, pairs: Pairs, weighted_logits: Floats) -> Floats:
        inputs = np.empty((_OWN, len(pairs.items)), np.float32)
        ties = inputs[:_COUNTS]
        for sums, out in zip(
            pairs.ties, ties.reshape(len(pairs.ties), -1, ties.shape[1]), strict=True
        ):
            np.add(sums.T, 1, out=out)
        np.log(ties, out=ties)
        self._log_counts.take(pairs.items, axis=1, out=inputs[_COUNTS:_LOGIT], mode="clip")
        inputs[_LOGIT] = weighted_logits
        inputs[_SHOPPER:_ONES] = pairs.shoppers.repeat(pairs.bounds[1:] - pairs.bounds[:-1], axis=1)
        inputs[_ONES] = 1
        boosts = self._boosts(inputs)
        # The few own items are done again, with the features that are zero for all others.
        own = np.log(pairs.own_sums * OWN_SCALE + 1).T
        boosts[pairs.own] = self._boosts(np.concatenate([inputs.take(pairs.own, axis=1), own]))
        return boosts

    def _boosts(self, inputs: Floats) -> Floats:
        features, size = inputs.shape
        boosts: Floats = self._direct[:features] @ inputs
        for start in range(0, size, _PAIRS_AT_ONCE):
            some = slice(start, start + _PAIRS_AT_ONCE)
            hidden = self._hidden[:, :features] @ inputs[:, some]
            np.maximum(hidden, self._zeros[: hidden.size].reshape(hidden.shape), out=hidden)
            boosts[some] += self._output @ hidden
        return boosts
