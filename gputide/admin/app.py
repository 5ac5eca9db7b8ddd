"""The admin API. Every route needs a token or a login, and every change the operator's."""

from collections.abc import Collection
from typing import Annotated

from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from gputide.admin.console.auth import SESSIONS_FILE, RequireRole, Role, Sessions, session_routes
from gputide.admin.console.pages import page_routes
from gputide.admin.models import ModelAdmin
from gputide.admin.overrides import OverrideService
from gputide.admin.routes.gpus import gpu_routes, override_routes, pool_routes
from gputide.admin.routes.jobs import job_routes
from gputide.admin.routes.models import model_routes
from gputide.admin.routes.preview import preview_routes
from gputide.admin.routes.telemetry import report_routes, series_routes
from gputide.admin.status import StatusReporter
from gputide.api.status import Entry, Status
from gputide.base.errors import (
    GputideError,
    UnavailableError,
    UsageError,
    is_lack_of_room,
)
from gputide.config.state import StateFolder
from gputide.controller.jobs.queue import UnknownJobError
from gputide.controller.loop import Controller
from gputide.insight.telemetry.recorder import Recorder

_CODES = {
    403: "forbidden",
    404: "not_found",
    405: "method_not_allowed",
    409: "conflict",
    413: "body_too_large",
    500: "internal",
    503: "unavailable",
}
# An error gets the HTTP status of the first class here that it belongs to.
_STATUSES = (
    (UnavailableError, 503),
    (UnknownJobError, 404),
    (UsageError, 400),
    (GputideError, 409),
)
_LARGEST_INTEGER = 2**63 - 1


def create_app(
    controller: Controller,
    reporter: StatusReporter,
    recorder: Recorder,
    state: StateFolder,
    token: str,
    viewer_token: str,
    metrics_keys: Collection[str] = (),
) -> FastAPI:
    journal, overrides = controller.journal, OverrideService(controller)
    app = FastAPI(openapi_url=None)
    tokens: dict[Role, str] = {"operator": token, "viewer": viewer_token}
    sessions = Sessions(state.root / SESSIONS_FILE, tokens, controller.now)
    app.add_middleware(RequireRole, sessions=sessions, metrics_keys=metrics_keys)
    app.include_router(page_routes())
    app.include_router(session_routes(sessions))
    for kind in (HTTPException, RequestValidationError, GputideError, Exception):
        app.add_exception_handler(kind, _error_reply)

    @app.get("/metrics")
    async def metrics() -> Response:
        return Response(generate_latest(reporter), media_type=CONTENT_TYPE_LATEST)

    @app.get("/api/v1/status")
    async def status() -> Status:
        return reporter.status()

    @app.get("/api/v1/history")
    async def history(
        limit: Annotated[int, Query(ge=1, le=_LARGEST_INTEGER)] = 1000,
        after: Annotated[int, Query(ge=0, le=_LARGEST_INTEGER)] = 0,
    ) -> dict[str, list[Entry]]:
        return {"entries": [*journal.entries(limit, after)]}

    app.include_router(job_routes(controller, state), prefix="/api/v1")
    app.include_router(preview_routes(controller.gateways, state.events), prefix="/api/v1")
    app.include_router(model_routes(ModelAdmin(state), journal), prefix="/api/v1/models")
    app.include_router(override_routes(overrides), prefix="/api/v1/overrides")
    app.include_router(series_routes(controller, recorder), prefix="/api/v1")
    app.include_router(report_routes(state, controller.now), prefix="/api/v1")
    app.include_router(pool_routes(controller), prefix="/api/v1")
    app.include_router(gpu_routes(reporter, overrides), prefix="/api/v1")
    return app


async def _error_reply(_: Request, error: Exception) -> JSONResponse:
    status = next((status for kind, status in _STATUSES if isinstance(error, kind)), 500)
    message, headers = str(error), None
    if isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, RequestValidationError):
        status = 400
        message = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
    elif is_lack_of_room(error):
        status, message = 503, f"a disk is full ({error}); free some space, and try again"
    elif is_lack_of_room(error.__cause__):
        status = 503
    body = {"error": {"code": _CODES.get(status, "invalid_request"), "message": message}}
    return JSONResponse(body, status, headers)
