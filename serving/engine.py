"""Answers a recommendation: a ranker, else the gateway's own CPU, else the popular list."""

import contextlib
import itertools
import logging
import secrets
from collections.abc import Callable, Sequence
from typing import Protocol

from gputide.models.errors import StoreUnavailableError
from gputide.serving.batching import Batcher, Lane, Patience
from gputide.serving.device import DeviceScorer
from gputide.serving.errors import NotScoredError
from gputide.serving.route_table import RouteTable
from gputide.serving.schemas import Recommendation, RecommendRequest, ScoredItem, Source
from gputide.serving.scoring import Model, Query, Ranking, Scorer

log = logging.getLogger(__name__)

# How far back `exclude_seen` looks.
_SEEN_ITEMS = 200
# A stricter SLO is measured as given, but must not make healthy rankers look stalled.
_LEAST_BUDGET_S = 0.1


class Histories(Protocol):
    def history(self, user_id: str | None, session_id: str | None, limit: int) -> list[str]: ...


class Engine:
    # Set by `switch_to`, which must succeed once before the first request.
    model: Model

    def __init__(
        self,
        *,
        host: str,
        threshold_s: float,
        histories: Histories,
        cpu: DeviceScorer,
        connect_ranker: Callable[[str], Scorer],
    ) -> None:
        budget_s = max(threshold_s, _LEAST_BUDGET_S)
        self._histories = histories
        self._cpu = cpu
        self._cpu_lane = Lane(cpu, capacity_rps=1)
        # Rankers get only part of the budget, so that the CPU can still answer in time.
        self.rankers = RouteTable(
            host, connect_ranker, Patience(0.2 * budget_s, 0.2 * budget_s, 0.5 * budget_s)
        )
        # A late answer from the CPU is no worse a miss than the popular list, so it may take long.
        self._cpu_batcher = Batcher(Patience(0.6 * budget_s, 0.2 * budget_s, 8 * budget_s))
        self._cpu_batcher.add(self._cpu_lane)

    @property
    def cpu_rps(self) -> float:
        return self._cpu_lane.capacity_rps

    async def switch_to(self, version: str) -> None:
        """Swaps models under traffic. One that fails to load changes nothing."""
        model = await self._cpu.model(version)
        await self.rankers.preload(version)
        self._cpu_lane.capacity_rps = await self._cpu.load(version)
        self.model = model

    async def recommend(self, request: RecommendRequest) -> Recommendation:
        model = self.model
        stored, store_failed = self._stored_history(request)
        seen = model.encode([*stored, *request.recent_items])
        excluded = model.encode(request.exclude) + (seen if request.exclude_seen else [])
        query = Query(
            model.version, seen[-model.history_length :], request.offset + request.k, excluded
        )
        scored = await self._score(query) if seen else None
        ranking, source = scored or (_popular(model, query), "popular")
        return Recommendation(
            request_id=secrets.token_hex(12),
            items=[
                ScoredItem(model.item_ids[index], round(score, 5))
                for index, score in ranking[request.offset :]
            ],
            model_version=model.version,
            source=source,
            # For a shopper without a history, the popular list is the right answer.
            degraded=scored is None and (bool(seen) or store_failed),
        )

    def _stored_history(self, request: RecommendRequest) -> tuple[Sequence[str], bool]:
        if request.user_id is None and request.session_id is None:
            return [], False
        limit = _SEEN_ITEMS if request.exclude_seen else self.model.history_length
        try:
            return self._histories.history(request.user_id, request.session_id, limit), False
        except StoreUnavailableError as error:
            log.warning("answering without stored history: %s", error)
            return [], True

    async def _score(self, query: Query) -> tuple[Ranking, Source] | None:
        with contextlib.suppress(NotScoredError):
            return await self.rankers.score(query), "gpu"
        with contextlib.suppress(NotScoredError):
            return await self._cpu_batcher.score(query), "cpu"
        return None


def _popular(model: Model, query: Query) -> Ranking:
    excluded = set(query.excluded)
    return list(itertools.islice((e for e in model.popular if e[0] not in excluded), query.k))
