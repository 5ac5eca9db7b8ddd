"""The admin API. Every route needs a token, and every change the operator's."""

import asyncio
import os
import secrets
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from gputide.controller.gpu_routes import gpu_routes
from gputide.controller.jobs import Job, JobQueue, Submission, UnknownJobError
from gputide.controller.journal import Entry
from gputide.controller.loop import Controller
from gputide.controller.model_desk import ModelDesk
from gputide.controller.model_routes import model_routes
from gputide.controller.order_routes import order_routes
from gputide.controller.reporter import Reporter
from gputide.controller.status import Status
from gputide.controller.wiring import Parts
from gputide.controller.workspace import MAX_UPLOAD_BYTES, log_path, read_log, upload_path
from gputide.errors import GputideError, UsageError
from gputide.fabric.auth import RequireToken
from gputide.models.errors import ModelsError
from gputide.state import StateFolder

_CODES = {
    404: "not_found",
    405: "method_not_allowed",
    409: "conflict",
    413: "body_too_large",
    500: "internal",
}
# The first that fits.
_STATUSES = ((UnknownJobError, 404), (UsageError, 400), (GputideError, 409), (ModelsError, 409))
_LARGEST_INTEGER = 2**63 - 1


def create_app(
    parts: Parts, reporter: Reporter, state: StateFolder, token: str, viewer_token: str
) -> FastAPI:
    journal = parts.journal
    app = FastAPI(openapi_url=None)
    app.add_middleware(RequireToken, token=token, viewer_token=viewer_token)
    for kind in (HTTPException, RequestValidationError, GputideError, ModelsError, Exception):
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
        return {"entries": journal.entries(limit, after)}

    @app.post("/api/v1/uploads", status_code=201)
    async def upload(request: Request) -> dict[str, str]:
        name = secrets.token_hex(16)
        await _store(request.stream(), upload_path(state, name))
        return {"upload": name}

    app.include_router(_job_routes(parts.controller, parts.jobs, state), prefix="/api/v1/jobs")
    app.include_router(model_routes(ModelDesk(state), journal), prefix="/api/v1/models")
    app.include_router(order_routes(parts.orders), prefix="/api/v1/overrides")
    app.include_router(gpu_routes(reporter, parts.orders), prefix="/api/v1")
    return app


def _job_routes(controller: Controller, jobs: JobQueue, state: StateFolder) -> APIRouter:
    routes = APIRouter()

    def explained(job: Job) -> Job:
        """The job at the head of the queue is told why it waits."""
        if job.state == "queued" and controller.decision.job_id == job.id:
            return job.model_copy(update={"reason": controller.decision.reason})
        return job

    @routes.post("", status_code=201)
    async def submit(submission: Submission) -> Job:
        return _submit(submission, controller.lendable_gpus, jobs, state)

    @routes.get("")
    async def list_jobs() -> dict[str, list[Job]]:
        return {"jobs": [explained(job) for job in jobs.all()]}

    @routes.get("/{job_id}")
    async def show(job_id: str) -> Job:
        return explained(jobs.get(job_id))

    @routes.get("/{job_id}/log")
    async def log(job_id: str, offset: Annotated[int, Query(ge=0, le=2**50)] = 0) -> Response:
        output = read_log(log_path(state, jobs.get(job_id).id), offset)
        return Response(output, media_type="text/plain")

    @routes.post("/{job_id}/cancel")
    async def cancel(job_id: str) -> Job:
        return controller.cancel(job_id)

    return routes


def _submit(submission: Submission, lendable_gpus: int, jobs: JobQueue, state: StateFolder) -> Job:
    """An upload belongs to one job, and is removed when that job ends or is refused."""
    if (name := submission.upload) is None:
        return jobs.submit(submission, lendable_gpus)
    if not upload_path(state, name).exists():
        raise UsageError(f"there is no upload {name}; send the folder again")
    if owner := next((job for job in jobs.unfinished() if job.upload == name), None):
        raise UsageError(f"upload {name} belongs to {owner.id}; send the folder again")
    try:
        return jobs.submit(submission, lendable_gpus)
    except UsageError:
        upload_path(state, name).unlink()
        raise


async def _store(chunks: AsyncIterator[bytes], path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    partial = path.with_suffix(".partial")
    try:
        with partial.open("wb") as file:
            async for chunk in chunks:
                file.write(chunk)
                if file.tell() > MAX_UPLOAD_BYTES:
                    raise HTTPException(413, f"an upload may have {MAX_UPLOAD_BYTES:,} bytes")
            file.flush()
            await asyncio.to_thread(os.fsync, file)
        partial.rename(path)
    finally:
        partial.unlink(missing_ok=True)


async def _error_reply(_: Request, error: Exception) -> JSONResponse:
    status = next((status for kind, status in _STATUSES if isinstance(error, kind)), 500)
    message, headers = str(error), None
    if isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, RequestValidationError):
        status = 400
        message = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
    body = {"error": {"code": _CODES.get(status, "invalid_request"), "message": message}}
    return JSONResponse(body, status, headers)
