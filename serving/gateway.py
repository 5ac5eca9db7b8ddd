"""The gateway's routes, as a plain ASGI app that knows nothing of Ray."""

import asyncio
import hmac
import logging
import os
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.types import Receive, Scope, Send

from gputide.models.errors import StoreUnavailableError
from gputide.models.events.event import Event
from gputide.serving import schemas
from gputide.serving.asgi import Reply, Request, error_reply, json_reply
from gputide.serving.control import PROBE, ROUTES_PATH, TEST_HEADER, GatewayState, Route
from gputide.serving.engine import Engine
from gputide.serving.errors import ApiError
from gputide.serving.meter import Meter

log = logging.getLogger(__name__)

Handler = Callable[[Request], Awaitable[Reply]]

_read_routes = schemas.Reader(list[Route])


class Gateway:
    def __init__(
        self,
        engine: Engine,
        meter: Meter,
        *,
        store_events: Callable[[Sequence[Event]], None],
        site_is_up: Callable[[], bool],
        control_token: str,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._engine = engine
        self._meter = meter
        self._store_events = store_events
        self._site_is_up = site_is_up
        self._authorization = f"Bearer {control_token}".encode()
        self._clock = clock
        self._ready = False
        self._writer = ThreadPoolExecutor(max_workers=1, thread_name_prefix="events")
        self._routes: dict[str, dict[str, Handler]] = {
            "/v1/recommend": {"POST": self._recommend, "GET": self._recommend},
            "/v1/events": {"POST": self._events},
            "/healthz": {"GET": self._health, "HEAD": self._health},
            "/readyz": {"GET": self._readiness, "HEAD": self._readiness},
            "/metrics": {"GET": self._metrics},
            ROUTES_PATH: {"PUT": self._set_routes},
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"]
        try:
            reply = await self._route(Request(scope, receive, self._clock()))
        except ApiError as error:
            reply = error_reply(error)
        except Exception:
            log.exception("a request to %s failed", path)
            reply = error_reply(ApiError(500, "internal", "The gateway failed; see its log"))
        await reply.send(send)
        self._meter.replied(path if path in self._routes else "other", reply.status)

    async def _route(self, request: Request) -> Reply:
        path, method = request.scope["path"], request.scope["method"]
        if not (handlers := self._routes.get(path)):
            raise ApiError(404, "not_found", f"There is no route {path:.100}; try /v1/recommend")
        if handler := handlers.get(method):
            return await handler(request)
        allowed = ", ".join(handlers)
        reply = error_reply(ApiError(405, "method_not_allowed", f"{path} takes {allowed}"))
        reply.headers = ((b"allow", allowed.encode()),)
        return reply

    async def _recommend(self, request: Request) -> Reply:
        if request.scope["method"] == "GET":
            asked = schemas.read_recommend_query(request.scope["query_string"])
        else:
            asked = schemas.read_recommend_body(await request.body())
        if request.header(TEST_HEADER) != PROBE.encode():
            self._meter.arrived()
        answer = None
        try:
            answer = await self._engine.recommend(asked)
        finally:
            self._meter.answered(answer, self._clock() - request.arrived_at)
        return json_reply(answer)

    async def _events(self, request: Request) -> Reply:
        body = schemas.read_events_body(await request.body())
        events = schemas.to_events(body, datetime.now(UTC))
        if request.header(TEST_HEADER) in (b"", b"0"):
            loop = asyncio.get_running_loop()
            try:
                await loop.run_in_executor(self._writer, self._store_events, events)
            except StoreUnavailableError as error:
                log.error("events were not stored: %s", error)
                message = "The events were not stored; send them again"
                raise ApiError(503, "store_unavailable", message) from None
            self._meter.accepted(len(events))
        return json_reply({"accepted": len(events)})

    async def _health(self, _: Request) -> Reply:
        return json_reply({"status": "ok"})

    async def _readiness(self, _: Request) -> Reply:
        # Once ready, always ready: a balancer must not drop a gateway for another part's fault.
        self._ready = self._ready or self._site_is_up()
        if not self._ready:
            raise ApiError(503, "starting", "The site is still starting")
        return json_reply({"status": "ready", "model_version": self._engine.model.version})

    async def _metrics(self, _: Request) -> Reply:
        return Reply(self._meter.exposition(), content_type=CONTENT_TYPE_LATEST.encode())

    async def _set_routes(self, request: Request) -> Reply:
        if not hmac.compare_digest(request.header("authorization"), self._authorization):
            raise ApiError(401, "unauthorized", "Only the controller may call this route")
        self._engine.rankers.set_routes(_read_routes(await request.body()))
        return json_reply(
            GatewayState(
                model_version=self._engine.model.version,
                rankers=self._engine.rankers.ready(),
                cpu_rps=self._engine.cpu_rps,
                counts=self._meter.counts(),
                pid=os.getpid(),
            )
        )
