"""The durable queue of jobs: first come, first served."""

import sqlite3
from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from gputide.controller.journal import Journal, utc_now
from gputide.errors import UsageError
from gputide.wording import count

JobState = Literal["queued", "running", "succeeded", "failed", "cancelled"]

# Linux refuses an argument of 128 KiB, and such a job could never start.
_MAX_COMMAND_BYTES = 100_000
_MOST_BREAKDOWNS = 3


class UnknownJobError(UsageError):
    pass


class Submission(BaseModel, extra="forbid"):
    # None is gputide's own retraining.
    command: list[Annotated[str, Field(pattern=r"^[^\x00]*$")]] | None = Field(None, min_length=1)
    min_gpus: int = Field(1, ge=1)
    # None is all of them.
    max_gpus: int | None = Field(None, ge=1)
    # The working folder, as `POST /api/v1/uploads` named it.
    upload: str | None = Field(None, pattern=r"^[0-9a-f]{32}$")


class Job(BaseModel):
    id: str
    state: JobState
    reason: str
    command: list[str] | None
    min_gpus: int
    max_gpus: int
    upload: str | None = None
    submitted: datetime
    started: datetime | None = None
    ended: datetime | None = None
    attempts: int = 0
    # Attempts that ended because the job's lease died under it.
    breakdowns: int = 0
    gpus: int = 0
    exit_code: int | None = None
    # Of a retraining: the model's version and scores, and whether it was promoted.
    result: dict[str, Any] | None = None

    @property
    def finished(self) -> bool:
        return self.state not in ("queued", "running")


class JobQueue:
    def __init__(
        self,
        database: sqlite3.Connection,
        journal: Journal,
        now: Callable[[], datetime] = utc_now,
    ) -> None:
        self._database = database
        self._journal = journal
        self._now = now

    def submit(self, submission: Submission, lendable_gpus: int, by: str = "a user") -> Job:
        least, most = submission.min_gpus, submission.max_gpus or lendable_gpus
        if least > lendable_gpus:
            raise UsageError(
                f"the job needs {count(least, 'GPU')}, but this site can lend at most "
                f"{lendable_gpus}; ask for fewer with --gpus, or lower policy.min_serving_gpus"
                + (". `gputide train --local` needs no GPU" if submission.command is None else "")
            )
        if least > most:
            raise UsageError(f"the job asks for {least} to {most} GPUs; MIN must not exceed MAX")
        if (size_bytes := len(" ".join(submission.command or ()).encode())) > _MAX_COMMAND_BYTES:
            raise UsageError(
                f"the command has {size_bytes:,} bytes, and may have {_MAX_COMMAND_BYTES:,}; "
                "put it in a script in the working folder"
            )
        (number,) = self._database.execute("SELECT ifnull(max(number), 0) + 1 FROM jobs").fetchone()
        most = min(most, lendable_gpus)
        what = "a command" if submission.command else "retraining"
        size = count(most, "GPU") if least == most else f"{least} to {most} GPUs"
        job = Job(
            id=f"job-{number}",
            state="queued",
            reason=f"queued by {by}: {what} on {size}",
            command=submission.command,
            min_gpus=least,
            max_gpus=most,
            upload=submission.upload,
            submitted=self._now(),
        )
        self._database.execute(
            "INSERT INTO jobs VALUES (?, ?, ?, ?)",
            (number, job.id, job.state, job.model_dump_json()),
        )
        self._journal.record("job", job.state, f"{job.id} {job.reason}", job.id)
        return job

    def get(self, job_id: str) -> Job:
        if found := self._select("WHERE id = ?", job_id):
            return found[0]
        raise UnknownJobError(f"there is no job {job_id!r}; `gputide jobs list` shows them all")

    def all(self) -> list[Job]:
        return self._select("")

    def unfinished(self) -> list[Job]:
        return self._select("WHERE state IN ('queued', 'running')")

    def start(self, job_id: str, gpus: int) -> None:
        job = self.get(job_id)
        self._change(
            job,
            state="running",
            reason=f"started on {count(gpus, 'GPU')}",
            gpus=gpus,
            attempts=job.attempts + 1,
            started=job.started or self._now(),
        )

    def requeue(self, job_id: str, why: str) -> None:
        """The job keeps its place in the queue."""
        if (job := self.get(job_id)).state == "running":
            self._change(job, state="queued", reason=f"queued again: {why}", gpus=0)

    def broke_down(self, job_id: str, why: str) -> None:
        """A job that keeps killing its lease, as for lack of memory, must not run for ever."""
        if (job := self.get(job_id)).state != "running":
            self._change(job, reason=f"could not start, and is tried again: {why}")
            return
        if (breakdowns := job.breakdowns + 1) < _MOST_BREAKDOWNS:
            reason = f"queued again: {why}"
            self._change(job, state="queued", reason=reason, gpus=0, breakdowns=breakdowns)
        else:
            reason = f"failed: its loan broke down {breakdowns} times; last, {why}"
            self.finish(job_id, "failed", reason, breakdowns=breakdowns)

    def finish(self, job_id: str, state: JobState, reason: str, **fields: Any) -> None:
        self._change(self.get(job_id), state=state, reason=reason, ended=self._now(), **fields)

    def _change(self, job: Job, **fields: Any) -> None:
        if job.finished:  # A cancelled job stays cancelled, however its command then exits.
            return
        job = job.model_copy(update=fields)
        self._database.execute(
            "UPDATE jobs SET state = ?, job = ? WHERE id = ?",
            (job.state, job.model_dump_json(), job.id),
        )
        self._journal.record("job", job.state, f"{job.id} {job.reason}", job.id)

    def _select(self, where: str, *values: str) -> list[Job]:
        rows = self._database.execute(f"SELECT job FROM jobs {where} ORDER BY number", values)
        return [Job.model_validate_json(text) for (text,) in rows]
