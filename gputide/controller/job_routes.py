"""The admin API's routes for jobs and their working folders."""

import asyncio
import os
import secrets
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from starlette.exceptions import HTTPException

from gputide.controller.jobs import Job, JobQueue, Submission
from gputide.controller.waiting import Prospects
from gputide.controller.wiring import Parts
from gputide.controller.workspace import MAX_UPLOAD_BYTES, log_path, read_log, upload_path
from gputide.diagnosis.jobs import diagnose_job
from gputide.diagnosis.report import Diagnosis
from gputide.errors import UsageError
from gputide.recording.loss import LossCurve, read_loss
from gputide.state import StateFolder


def job_routes(parts: Parts, state: StateFolder) -> APIRouter:
    routes, controller, jobs = APIRouter(), parts.controller, parts.jobs

    @routes.post("/uploads", status_code=201)
    async def upload(request: Request) -> dict[str, str]:
        name = secrets.token_hex(16)
        await _store(request.stream(), upload_path(state, name))
        return {"upload": name}

    @routes.post("/jobs", status_code=201)
    async def submit(submission: Submission) -> Job:
        return _submit(submission, controller.lendable_gpus, jobs, state)

    @routes.get("/jobs")
    async def list_jobs() -> dict[str, list[Job]]:
        return {"jobs": list(map(Prospects(parts).explain, jobs.all()))}

    @routes.get("/jobs/{job_id}")
    async def show(job_id: str) -> Job:
        return Prospects(parts).explain(jobs.get(job_id))

    @routes.get("/jobs/{job_id}/log")
    async def log(job_id: str, offset: Annotated[int, Query(ge=0, le=2**50)] = 0) -> Response:
        return await asyncio.to_thread(_log_reply, log_path(state, jobs.get(job_id).id), offset)

    @routes.get("/jobs/{job_id}/loss")
    async def loss(job_id: str, points: Annotated[int, Query(ge=1, le=2000)] = 300) -> LossCurve:
        return await asyncio.to_thread(read_loss, state.jobs / jobs.get(job_id).id / "run", points)

    @routes.get("/jobs/{job_id}/diagnosis")
    async def diagnosis(job_id: str) -> Diagnosis:
        return await asyncio.to_thread(diagnose_job, state.jobs / jobs.get(job_id).id)

    @routes.post("/jobs/{job_id}/cancel")
    async def cancel(job_id: str) -> Job:
        return controller.cancel(job_id)

    return routes


def _log_reply(path: Path, offset: int) -> Response:
    """With the log's whole size, so that a reader can skip to its end."""
    output, size = read_log(path, offset), path.stat().st_size if path.exists() else 0
    return Response(output, media_type="text/plain", headers={"x-gputide-log-bytes": str(size)})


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
