"""Answers from one model version. Serving and evaluation both go through `top_k`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError

from gputide.models.custom.code import CODE_FILE
from gputide.models.custom.model import CustomModel, CustomScorer
from gputide.models.encoder import Encoder
from gputide.models.errors import BadDataError, ModelsError
from gputide.models.events.event import Seen
from gputide.models.history import MAX_EVENTS, History
from gputide.models.network.scorer import Scorer
from gputide.models.ranking import best_items
from gputide.models.registry import Registry
from gputide.models.trained_model import TrainedModel


def best_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def model_from_files(files: Mapping[str, bytes], version: str) -> TrainedModel | CustomModel:
    """Of whichever kind the files hold, and with finite weights."""
    try:
        model = (CustomModel if CODE_FILE in files else TrainedModel).from_files(files)
    except BadDataError as error:
        raise ModelsError(f"Model {version} cannot run here. {error}") from error
    except (KeyError, TypeError, ValueError, RuntimeError, SafetensorError) as error:
        raise ModelsError(
            f"Model {version} is damaged: its files do not describe a network ({error}). "
            "Restore it, or train again."
        ) from error
    if not model.is_finite():
        raise ModelsError(f"Model {version} has weights that are not finite; train again.")
    return model


class Recommender:
    """Never changes once built, so threads may share it."""

    def __init__(
        self, model: TrainedModel | CustomModel, version: str, device: str = "cpu"
    ) -> None:
        self.version = version
        self.item_ids: Sequence[str] = model.vocabulary.item_ids
        self.history_length = MAX_EVENTS
        self.newest_event_us = model.vocabulary.newest_event_us
        popularity = model.popularity if isinstance(model, CustomModel) else model.counts.recent
        counts, items = popularity.sort(descending=True, stable=True)
        self.popular: Sequence[tuple[int, float]] = list(
            zip(items.tolist(), counts.tolist(), strict=True)
        )
        self._encoder = Encoder(model.vocabulary)
        self._scores = (
            CustomScorer(model, device)
            if isinstance(model, CustomModel)
            else _BuiltInScorer(model, device)
        )

    @classmethod
    def load(cls, registry: Registry, version: str, device: str = "cpu") -> Self:
        return cls(model_from_files(registry.read_files(version), version), version, device)

    def encode(self, item_ids: Iterable[str]) -> list[int]:
        """The indices of the items that this model knows, in the given order."""
        return self._encoder.indices(item_ids)

    def encode_history(self, seen: Sequence[Seen]) -> History | None:
        """Takes events oldest first. None if this model knows none of their items."""
        return self._encoder.history(seen)

    def encode_cart(self, item_ids: Iterable[str]) -> History | None:
        """One basket, to find what goes with it. None if this model knows none of its items."""
        return self._encoder.cart(item_ids)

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
            return best_items(self._scores(histories), k, excluded, allowed)


class _BuiltInScorer:
    def __init__(self, model: TrainedModel, device: str) -> None:
        self._scorer = Scorer(model.network, model.counts, torch.device(device))
        self._shopper_mixer = model.shopper_mixer.to(device)
        self._cart_mixer = model.cart_mixer.to(device)

    def __call__(self, histories: Sequence[History]) -> torch.Tensor:
        carts = [row for row, history in enumerate(histories) if history.is_cart]
        shoppers = [row for row, history in enumerate(histories) if not history.is_cart]
        parts = [
            self._scorer.scores([histories[row] for row in rows], mixer)
            for rows, mixer in ((carts, self._cart_mixer), (shoppers, self._shopper_mixer))
            if rows
        ]
        if len(parts) == 1:
            return parts[0]
        return torch.cat(parts)[torch.tensor(carts + shoppers).argsort()]
