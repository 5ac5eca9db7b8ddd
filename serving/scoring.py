"""The interface between a gateway and whatever runs the model."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

MAX_BATCH = 64

# Item indices with their scores, best first.
Ranking = list[tuple[int, float]]


class Query(NamedTuple):
    """Item indices mean something only to the model version that they came from."""

    version: str
    history: list[int]
    k: int
    excluded: list[int]


class Scorer(Protocol):
    async def load(self, version: str) -> float:
        """Gets warm for this version, and returns the requests a second that it can score."""

    async def score(self, batch: Sequence[Query]) -> list[Ranking]:
        """Every query of a batch names the same version."""


class Model(Protocol):
    """What serving needs of `gputide.models.recommender.Recommender`."""

    @property
    def version(self) -> str: ...

    @property
    def item_ids(self) -> Sequence[str]: ...

    @property
    def history_length(self) -> int: ...

    @property
    def popular(self) -> Sequence[tuple[int, float]]: ...

    def encode(self, item_ids: Sequence[str]) -> list[int]: ...

    def top_k(
        self, histories: Sequence[Sequence[int]], k: int, excluded: Sequence[Sequence[int]]
    ) -> list[Ranking]: ...
