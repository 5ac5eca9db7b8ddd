"""The admin API's routes for jobs and their working folders."""

import asyncio
import contextlib
import functools
import io
import secrets
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Annotated, TypeVar

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import StreamingResponse
from starlette.exceptions import HTTPException

from gputide.admin.run_files import list_run, open_run_file, pieces_of
from gputide.admin.start_estimates import StartEstimates
from gputide.api.diagnosis import Diagnosis
from gputide.api.jobs import Cancellation, Job, RunListing, Submission
from gputide.base.errors import UnavailableError, UsageError
from gputide.base.files import replacing
from gputide.base.logs.job_output import printed_bytes, read_output
from gputide.base.side_thread import SideThread
from gputide.config.state import StateFolder
from gputide.controller.jobs.queue import JobQueue
from gputide.controller.jobs.workspace import (
    MAX_UPLOAD_BYTES,
    log_path,
    requirements_path,
    run_path,
    upload_path,
)
from gputide.controller.loop import Controller
from gputide.fabric.packages.messages import Requirements
from gputide.insight.diagnosis.diagnose import diagnose_job
from gputide.recording.loss import LossCurve, read_loss

T = TypeVar("T")

_FOLDER_TIMEOUT_S = 120


def job_routes(controller: Controller, state: StateFolder) -> APIRouter:
    routes, jobs = APIRouter(), controller.jobs
    # Jobs' folders are shared, and so may hang. A diagnosis takes seconds, and a log must not wait.
    logs = SideThread("readings of jobs' logs", most_waiting=64)
    recordings = SideThread("readings of jobs' recordings", most_waiting=32)
    # No two jobs may claim one upload, while the first waits for the disk.
    submitting = asyncio.Lock()
    routes.include_router(_run_folder_routes(jobs, state))

    @routes.post("/uploads", status_code=201)
    async def upload(request: Request) -> dict[str, str]:
        name = secrets.token_hex(16)
        try:
            await _store(request.stream(), upload_path(state, name))
        except OSError as error:
            raise UnavailableError(
                f"the working folder cannot be stored in {state.uploads}: {error.strerror}"
            ) from None
        return {"upload": name}

    @routes.post("/jobs", status_code=201)
    async def submit(submission: Submission) -> Job:
        async with submitting:
            return await _submit(submission, controller.lendable_gpus, jobs, state)

    @routes.get("/jobs")
    async def list_jobs() -> dict[str, list[Job]]:
        return {"jobs": list(map(StartEstimates(controller).explain, jobs.all()))}

    @routes.get("/jobs/{job_id}")
    async def show(job_id: str) -> Job:
        return StartEstimates(controller).explain(jobs.get(job_id))

    @routes.get("/jobs/{job_id}/log")
    async def log(job_id: str, offset: Annotated[int, Query(ge=0, le=2**50)] = 0) -> Response:
        path = log_path(state, jobs.get(job_id).id)
        return await logs.run(functools.partial(_log_reply, path, offset))

    @routes.get("/jobs/{job_id}/loss")
    async def loss(job_id: str, points: Annotated[int, Query(ge=1, le=2000)] = 300) -> LossCurve:
        run = run_path(state, jobs.get(job_id).id)
        return await recordings.run(functools.partial(read_loss, run, points))

    @routes.get("/jobs/{job_id}/diagnosis")
    async def diagnosis(job_id: str) -> Diagnosis:
        folder = state.jobs / jobs.get(job_id).id
        return await recordings.run(functools.partial(diagnose_job, folder))

    @routes.post("/jobs/{job_id}/cancel")
    async def cancel(job_id: str, asked: Cancellation | None = None) -> Job:
        return controller.cancel(job_id, (asked or Cancellation()).owner)

    return routes


def _run_folder_routes(jobs: JobQueue, state: StateFolder) -> APIRouter:
    routes = APIRouter(dependencies=[Depends(_require_operator)])
    downloads = SideThread("downloads of jobs' files", most_waiting=64)

    async def aside(work: Callable[[], T]) -> T:
        try:
            async with asyncio.timeout(_FOLDER_TIMEOUT_S):
                return await downloads.run(work)
        except TimeoutError:
            raise UnavailableError(
                f"{state.jobs} has not answered for {_FOLDER_TIMEOUT_S} s; check its mount"
            ) from None

    async def stream(file: io.FileIO) -> AsyncIterator[bytes]:
        pieces = pieces_of(file)
        try:
            while piece := await aside(lambda: next(pieces, b"")):
                yield piece
        finally:
            await asyncio.shield(downloads.run(file.close))

    @routes.get("/jobs/{job_id}/files", response_model=RunListing)
    async def files(job_id: str) -> Response:
        run = run_path(state, jobs.get(job_id).id)
        listing = await aside(lambda: list_run(run).model_dump_json())
        return Response(listing, media_type="application/json")

    @routes.get("/jobs/{job_id}/file")
    async def file(job_id: str, path: str) -> Response:
        run = run_path(state, jobs.get(job_id).id)
        if not (opened := await aside(functools.partial(open_run_file, run, path))):
            raise HTTPException(404, f"the run folder of {job_id} has no file {path!r}")
        return StreamingResponse(stream(opened), media_type="application/octet-stream")

    return routes


async def _require_operator(request: Request) -> None:
    if request.state.caller.role != "operator":
        raise HTTPException(
            403, "a job's files may hold shoppers' data or secrets; use the operator's token"
        )


def _log_reply(path: Path, offset: int) -> Response:
    """Part of a job's output. Headers give its whole size, and the offset to read on from."""
    output = read_output(path, offset)
    headers = {
        "x-gputide-log-bytes": str(printed_bytes(path)),
        "x-gputide-log-next": str(output.next_offset),
    }
    return Response(output, media_type="text/plain", headers=headers)


async def _submit(
    submission: Submission, lendable_gpus: int, jobs: JobQueue, state: StateFolder
) -> Job:
    """Queues a job. Its upload belongs to it alone, and is removed when it ends or is refused."""
    packages, name = submission.packages, submission.upload
    if bool(packages) != bool(submission.requirements) or (packages and not name):
        raise UsageError("a job's own packages need all of requirements, packages and upload")
    if name is None:
        return jobs.submit(submission, lendable_gpus)
    if not upload_path(state, name).exists():
        raise UsageError(f"there is no upload {name}; send the folder again")
    if owner := next((job for job in jobs.unfinished() if job.upload == name), None):
        raise UsageError(f"upload {name} belongs to {owner.id}; send the folder again")
    try:
        if packages:
            await asyncio.to_thread(_store_requirements, packages, requirements_path(state, name))
        return jobs.submit(submission, lendable_gpus)
    except UsageError:
        upload_path(state, name).unlink(missing_ok=True)
        requirements_path(state, name).unlink(missing_ok=True)
        raise


def _store_requirements(packages: Requirements, path: Path) -> None:
    try:
        with replacing(path, 0o600) as file:
            file.write(packages.model_dump_json().encode())
    except OSError as error:
        raise UnavailableError(
            f"the requirements cannot be stored in {path.parent}: {error.strerror}"
        ) from None


async def _store(chunks: AsyncIterator[bytes], path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(replacing(path))
        async for chunk in chunks:
            file.write(chunk)
            if file.tell() > MAX_UPLOAD_BYTES:
                raise HTTPException(413, f"an upload may have {MAX_UPLOAD_BYTES:,} bytes")
        # Leaving `replacing` waits for the disk, which must not stall the loop that recalls GPUs.
        await asyncio.to_thread(stack.pop_all().close)
