"""What each route does. A method for each of the contract's operations, by its name."""

import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime

import msgspec
from prometheus_client import CONTENT_TYPE_LATEST

from gputide.serving.api import schemas
from gputide.serving.api.asgi import Reply, Request, json_reply
from gputide.serving.api.contract import SESSIONS_PREFIX, USERS_PREFIX
from gputide.serving.api.reading import Reader, read_path_id, read_recommend_query
from gputide.serving.api.to_store import to_events, to_item_changes
from gputide.serving.control import PROBE, TEST_HEADER, Route
from gputide.serving.engine import Engine
from gputide.serving.errors import ApiError
from gputide.serving.meter import Meter
from gputide.serving.store_client import StoreClient

_TEST_MARKS = (b"1", b"true", PROBE.encode())
_read_recommend = Reader(schemas.RecommendRequest)
_read_related = Reader(schemas.RelatedRequest)
_read_rank = Reader(schemas.RankRequest)
_read_events = Reader(schemas.EventsRequest)
_read_items = Reader(schemas.ItemsRequest)


class Handlers:
    def __init__(
        self,
        engine: Engine,
        store: StoreClient,
        meter: Meter,
        *,
        site_is_up: Callable[[], bool],
        openapi: object,
    ) -> None:
        self._engine = engine
        self._store = store
        self._meter = meter
        self._site_is_up = site_is_up
        self._openapi = openapi
        self._ready = False

    async def recommend(self, request: Request) -> Reply:
        asked = _read_recommend(await request.body())
        return await self._metered(request, asked, self._engine.recommend(asked))

    async def recommend_by_query(self, request: Request) -> Reply:
        asked = read_recommend_query(request.scope["query_string"])
        reply = await self._metered(request, asked, self._engine.recommend(asked))
        reply.headers += ((b"cache-control", b"no-store"),)
        return reply

    async def related(self, request: Request) -> Reply:
        asked = _read_related(await request.body())
        return await self._metered(request, asked, self._engine.related(asked))

    async def rank(self, request: Request) -> Reply:
        asked = _read_rank(await request.body())
        return await self._metered(request, asked, self._engine.rank(asked))

    async def add_events(self, request: Request) -> Reply:
        events = to_events(_read_events(await request.body()), datetime.now(UTC))
        if _is_test(request):
            return json_reply(schemas.EventsAccepted(len(events), duplicates=0))
        new = await self._store.append(events)
        self._meter.stored(new)
        return json_reply(schemas.EventsAccepted(len(events), duplicates=len(events) - len(new)))

    async def update_items(self, request: Request) -> Reply:
        changes = to_item_changes(_read_items(await request.body()))
        await self._store.update_items(changes)
        await self._engine.stock.refresh()  # The caller's next request must see the change.
        return json_reply(schemas.Accepted(len(changes)))

    async def erase_user(self, request: Request) -> Reply:
        await self._store.erase(read_path_id(request.scope["raw_path"][len(USERS_PREFIX) :]))
        await self._engine.stock.refresh()
        return json_reply(schemas.Erased())

    async def erase_session(self, request: Request) -> Reply:
        session_id = read_path_id(request.scope["raw_path"][len(SESSIONS_PREFIX) :])
        await self._store.erase_session(session_id)
        await self._engine.stock.refresh()
        return json_reply(schemas.Erased())

    async def health(self, _: Request) -> Reply:
        return json_reply(schemas.Health("ok", self._engine.model.version))

    async def readiness(self, _: Request) -> Reply:
        # Once ready, always ready: a balancer must not drop a gateway for another part's fault.
        self._ready = self._ready or self._site_is_up()
        if not self._ready:
            raise ApiError(503, "starting", "The site is still starting")
        return json_reply(schemas.Health("ready", self._engine.model.version))

    async def metrics(self, _: Request) -> Reply:
        return Reply(self._meter.exposition(), content_type=CONTENT_TYPE_LATEST.encode())

    async def openapi(self, _: Request) -> Reply:
        return json_reply(self._openapi)

    async def set_routes(self, request: Request) -> Reply:
        routes = msgspec.json.decode(await request.body(), type=list[Route])
        self._engine.scorers.rankers.set_routes(routes)
        return json_reply(self._meter.state())

    async def _metered(
        self,
        request: Request,
        asked: schemas.ListRequest,
        answering: Awaitable[schemas.Recommendation],
    ) -> Reply:
        is_test = _is_test(request)
        if not is_test or request.header(TEST_HEADER) != PROBE.encode():
            self._meter.arrived(shopper=not is_test)
        answer = None
        try:
            answer = await answering
        finally:
            self._meter.answered(answer, time.monotonic() - request.arrived_at)
        if not is_test:
            self._meter.shown(asked.placement, answer.model_version)
        return json_reply(answer)


def _is_test(request: Request) -> bool:
    return request.header(TEST_HEADER).lower() in _TEST_MARKS
