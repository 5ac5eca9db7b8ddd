"""Everything needed to recommend, and its files in the registry: safetensors and JSON."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Self

import safetensors.torch
from pydantic import TypeAdapter
from torch import nn

from gputide.models.encoder import Vocabulary
from gputide.models.network.counts import RELATIONS, ShopCounts
from gputide.models.network.half_lives import ITEM_COUNTS
from gputide.models.network.mixer import Mixer
from gputide.models.network.next_order import NetworkShape, NextOrderNetwork
from gputide.models.tensor_file import load_tensors

_VOCABULARY = TypeAdapter(Vocabulary)


@dataclass(frozen=True)
class TrainedModel:
    vocabulary: Vocabulary
    counts: ShopCounts
    network: NextOrderNetwork
    shopper_mixer: Mixer
    cart_mixer: Mixer

    def is_finite(self) -> bool:
        tensors = [*self._modules().parameters(), *self.counts]
        # A NaN or an infinity shows in the extremes, which take no memory to find.
        return all(end.isfinite() for tensor in tensors for end in tensor.detach().aminmax())

    def to_files(self) -> dict[str, bytes]:
        return {
            "vocabulary.json": _VOCABULARY.dump_json(self.vocabulary),
            "counts.safetensors": safetensors.torch.save(self.counts._asdict()),
            "network.json": json.dumps(asdict(self.network.shape)).encode(),
            "weights.safetensors": safetensors.torch.save(self._modules().state_dict()),
        }

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> Self:
        model = cls(
            _VOCABULARY.validate_json(files["vocabulary.json"]),
            ShopCounts(**load_tensors(files["counts.safetensors"])),
            NextOrderNetwork(NetworkShape(**json.loads(files["network.json"]))),
            Mixer(),
            Mixer(),
        )
        model._modules().load_state_dict(load_tensors(files["weights.safetensors"]))
        items, counts = len(model.vocabulary.item_ids), model.counts
        if not (
            items == model.network.shape.items == len(counts.neighbours)
            and counts.items.shape == (items, ITEM_COUNTS)
            and counts.ties.shape == (*counts.neighbours.shape, len(RELATIONS))
        ):
            raise ValueError("the files disagree on their sizes")
        return model

    def _modules(self) -> nn.Module:
        return nn.ModuleDict(
            {
                "network": self.network,
                "shopper_mixer": self.shopper_mixer,
                "cart_mixer": self.cart_mixer,
            }
        )
