"""Answers from one model version. Serving and evaluation both go through `top_k`."""

import math
from collections.abc import Iterable, Sequence
from typing import Self

import torch
from safetensors import SafetensorError

from gputide.models.errors import ModelsError
from gputide.models.network.histories import pack_histories
from gputide.models.registry import Registry
from gputide.models.trained_model import TrainedModel


def best_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


class Recommender:
    """Never changes once built, so threads may share it."""

    def __init__(self, model: TrainedModel, version: str, device: str = "cpu") -> None:
        self.version = version
        self.item_ids: Sequence[str] = model.item_ids
        self.history_length = model.network.shape.history_length
        shares, items = (model.popularity / model.popularity.sum()).sort(
            descending=True, stable=True
        )
        self.popular: Sequence[tuple[int, float]] = list(
            zip(items.tolist(), shares.tolist(), strict=True)
        )
        self._index = {item_id: index for index, item_id in enumerate(model.item_ids)}
        self._device = torch.device(device)
        self._network = model.network.to(self._device).eval()
        self._popularity = model.popularity.to(self._device)

    @classmethod
    def load(cls, registry: Registry, version: str, device: str = "cpu") -> Self:
        files = registry.read_files(version)
        try:
            model = TrainedModel.from_files(files)
        except (KeyError, TypeError, ValueError, RuntimeError, SafetensorError) as error:
            raise ModelsError(
                f"Model {version} is damaged: its files do not describe a network ({error}). "
                "Restore it, or train again."
            ) from error
        if not model.is_finite():
            raise ModelsError(f"Model {version} has weights that are not finite; train again.")
        return cls(model, version, device)

    def encode(self, item_ids: Iterable[str]) -> list[int]:
        """The indices of the items that this model knows, in the given order."""
        return [index for index in map(self._index.get, item_ids) if index is not None]

    def top_k(
        self, histories: Sequence[Sequence[int]], k: int, excluded: Sequence[Sequence[int]]
    ) -> list[list[tuple[int, float]]]:
        """For each history (oldest first, not empty), its best `k` items and their scores."""
        if not histories:
            return []
        with torch.inference_mode():
            packed = pack_histories(histories, self.history_length).to(self._device)
            scores = self._network(packed, self._popularity)
            scores.nan_to_num_(nan=-math.inf, posinf=-math.inf, neginf=-math.inf)
            if any(excluded):
                rows = [row for row, items in enumerate(excluded) for _ in items]
                scores[rows, [item for items in excluded for item in items]] = -math.inf
            best = scores.topk(min(k, len(self.item_ids)))
        return [
            [(item, score) for item, score in zip(items, values, strict=True) if score > -math.inf]
            for items, values in zip(best.indices.tolist(), best.values.tolist(), strict=True)
        ]
