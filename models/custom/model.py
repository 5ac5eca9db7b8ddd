"""A shop's own model, and its files in the registry: safetensors and JSON."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import safetensors.torch
from pydantic import TypeAdapter
from torch import Tensor, nn

from gputide.models.custom.code import CODE, CODE_FILE, ModelCode
from gputide.models.custom.interface import construct
from gputide.models.encoder import Vocabulary

_VOCABULARY = TypeAdapter(Vocabulary)


@dataclass(frozen=True)
class CustomModel:
    """`popularity` holds each item's recent count, which orders the popular list."""

    vocabulary: Vocabulary
    popularity: Tensor
    code: ModelCode
    network: nn.Module

    def is_finite(self) -> bool:
        """A buffer may hold an infinity, as attention masks do."""
        return all(weights.isfinite().all() for weights in self.network.parameters()) and not any(
            buffer.isnan().any() for buffer in self.network.buffers()
        )

    def to_files(self) -> dict[str, bytes]:
        return {
            CODE_FILE: CODE.dumps(self.code),
            "vocabulary.json": _VOCABULARY.dump_json(self.vocabulary),
            "popularity.safetensors": _save({"recent": self.popularity}),
            "weights.safetensors": _save(self.network.state_dict()),
        }

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> Self:
        """Runs the model's code."""
        code = CODE.loads(files[CODE_FILE], CODE_FILE)
        vocabulary = _VOCABULARY.validate_json(files["vocabulary.json"])
        popularity = safetensors.torch.load(files["popularity.safetensors"])["recent"]
        if popularity.shape != (len(vocabulary.item_ids),):
            raise ValueError("the files disagree on their sizes")
        network = construct(code, len(vocabulary.item_ids))
        network.load_state_dict(safetensors.torch.load(files["weights.safetensors"]))
        return cls(vocabulary, popularity, code, network)


def _save(tensors: Mapping[str, Tensor]) -> bytes:
    """Copies, as safetensors refuses tied weights."""
    return safetensors.torch.save(
        {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    )
