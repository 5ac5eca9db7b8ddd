"""Everything needed to recommend, and its files in the registry: safetensors and JSON."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Self

import safetensors.torch
from torch import Tensor

from gputide.models.network.next_item import NetworkShape, NextItemNetwork


@dataclass(frozen=True)
class TrainedModel:
    network: NextItemNetwork
    item_ids: Sequence[str]
    popularity: Tensor
    newest_event_us: int = 0

    def is_finite(self) -> bool:
        return all(tensor.isfinite().all() for tensor in self._tensors().values())

    def to_files(self) -> dict[str, bytes]:
        return {
            "network.json": json.dumps(asdict(self.network.shape)).encode(),
            "items.json": json.dumps(self.item_ids).encode(),
            "newest.json": json.dumps(self.newest_event_us).encode(),
            "weights.safetensors": safetensors.torch.save(self._tensors()),
        }

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> Self:
        weights = safetensors.torch.load(files["weights.safetensors"])
        popularity = weights.pop("popularity")
        network = NextItemNetwork(NetworkShape(**json.loads(files["network.json"])))
        network.load_state_dict(weights)
        item_ids = json.loads(files["items.json"])
        if not len(item_ids) == len(popularity) == network.shape.items:
            raise ValueError("the files disagree on the number of items")
        return cls(network, item_ids, popularity, json.loads(files["newest.json"]))

    def _tensors(self) -> dict[str, Tensor]:
        return {**self.network.state_dict(), "popularity": self.popularity}
