"""Answers from one model version. Serving and evaluation both go through `top_k`."""

from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError

from gputide.models.errors import ModelsError
from gputide.models.events.event import Seen
from gputide.models.history import History
from gputide.models.network.histories import pack_histories
from gputide.models.ranking import best_items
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
        self.newest_event_us = model.newest_event_us
        counts, items = model.popularity.sort(descending=True, stable=True)
        self.popular: Sequence[tuple[int, float]] = list(
            zip(items.tolist(), counts.tolist(), strict=True)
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

    def encode_history(self, seen: Sequence[Seen]) -> History | None:
        """Takes events oldest first. None if this model knows none of their items."""
        items = np.array(self.encode(event.item_id for event in seen[-self.history_length :]))
        zeros = np.zeros_like(items)
        return History.of(items, np.arange(len(items)), zeros, zeros) if len(items) else None

    def encode_cart(self, item_ids: Iterable[str]) -> History | None:
        """One basket, to find what goes with it. None if this model knows none of its items."""
        items = np.array(self.encode(item_ids))
        zeros = np.zeros_like(items)
        return History.of(items, zeros, zeros, zeros, is_cart=True) if len(items) else None

    def top_k(
        self,
        histories: Sequence[History],
        k: int,
        excluded: Sequence[Sequence[int]],
        allowed: Sequence[NDArray[np.bool_] | None] | None = None,
    ) -> list[list[tuple[int, float]]]:
        """For each history, its best `k` items and their scores; ties go to the lower index.

        `allowed` holds a mask over `item_ids`, or None, for each history.
        """
        if not histories:
            return []
        with torch.inference_mode():
            items = [history.events["item"][::-1].astype(np.int64) for history in histories]
            packed = pack_histories(items, self.history_length).to(self._device)
            return best_items(self._network(packed, self._popularity), k, excluded, allowed)
