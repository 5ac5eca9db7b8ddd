"""The durable queue of jobs: by priority, and then first come, first served."""

import contextlib
import json
from collections.abc import Callable, Collection
from datetime import datetime
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from gputide.api.jobs import Job, JobLedger, JobState, Submission
from gputide.base.errors import UnavailableError, UsageError
from gputide.base.files import replacing
from gputide.base.wording import count, processors
from gputide.controller.journal.database import Database
from gputide.controller.journal.entries import Journal, utc_now
from gputide.controller.journal.events import (
    Event,
    JobRequeued,
    JobStarted,
    Notice,
    Stop,
    WorkLost,
)
from gputide.controller.journal.health import Ids

FOLDER_NAME = "job-env"
_VALUES = TypeAdapter(dict[str, str])


# Linux refuses an argument or a variable of 128 KiB, and such a job could never start.
_MAX_BYTES = 100_000
_MOST_BREAKDOWNS = 3
# A job's state machine, which docs/architecture.md draws. Any other change is ignored: a cancelled
# job stays cancelled, however its command then exits.
TRANSITIONS: dict[JobState, tuple[JobState, ...]] = {
    "queued": ("queued", "running", "failed", "cancelled"),
    "running": ("queued", "succeeded", "failed", "cancelled"),
    "succeeded": (),
    "failed": (),
    "cancelled": (),
}
_UPDATE = "UPDATE jobs SET state = ?, job = ? WHERE id = ?"


class JobVariables:
    """A private file for each job that has any, until that job ends."""

    def __init__(self, state_folder: Path) -> None:
        self._folder = state_folder / FOLDER_NAME

    def save(self, job_id: str, values: dict[str, str]) -> None:
        try:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            with replacing(self._folder / f"{job_id}.json", 0o600) as file:
                file.write(_VALUES.dump_json(values))
        except OSError as error:
            raise UnavailableError(
                f"the job's variables cannot be stored in {self._folder}: {error.strerror}"
            ) from None

    def load(self, job_id: str) -> dict[str, str] | None:
        """The job's variables, or None if their file is missing or damaged."""
        try:
            return _VALUES.validate_json((self._folder / f"{job_id}.json").read_bytes())
        except (FileNotFoundError, ValidationError):
            return None

    def keep_only(self, job_ids: Collection[str]) -> None:
        with contextlib.suppress(OSError):  # The next job's end tries again.
            for path in list(self._folder.iterdir()):
                if path.stem not in job_ids:
                    path.unlink()


class UnknownJobError(UsageError):
    pass


class JobQueue:
    def __init__(
        self,
        database: Database,
        journal: Journal,
        now: Callable[[], datetime] = utc_now,
        ids: Ids | None = None,
        variables: JobVariables | None = None,
        *,
        site_has_gpus: bool = True,
    ) -> None:
        """`ids` and `variables` may be left out by a process that only reads the queue."""
        self.now = now
        self._database = database
        self._journal = journal
        self._ids = ids or Ids(database)
        self._variables = variables
        self._site_has_gpus = site_has_gpus
        # The loop reads these twice a second, and only this object changes them.
        self._unfinished = {j.id: j for j in self._select("WHERE state IN ('queued', 'running')")}
        if variables:
            self._load_variables(variables)

    def submit(self, submission: Submission, lendable_gpus: int) -> Job:
        least, most = (
            _size(submission, lendable_gpus) if self._site_has_gpus else _no_size(submission)
        )
        _check_length(submission)
        number = self._ids.next("job")
        what = "a command" if submission.command else "retraining"
        size = processors(most) if least == most else f"{least} to {most} GPUs"
        job = Job(
            **submission.model_dump(exclude={"min_gpus", "max_gpus", "env", "owner"}),
            id=f"job-{number}",
            state="queued",
            reason=f"queued by {submission.owner}: {what} on {size}",
            env_names=sorted(submission.env),
            min_gpus=least,
            max_gpus=most,
            submitted=self.now(),
            ledger=JobLedger(env=submission.env),
        )
        if self._variables and submission.env:
            self._variables.save(job.id, submission.env)
        insert = "INSERT INTO jobs VALUES (?, ?, ?, ?)"
        try:
            self._database.write_now(insert, number, job.id, job.state, _stored(job))
        except UnavailableError:
            self._drop_unused_variables()
            raise
        self._ids.save()
        self._remember(job)
        self._journal.record(_notice(job.id, job.state, job.reason))
        return job

    def cancel(self, job_id: str, owner: str) -> None:
        if "cancelled" not in TRANSITIONS[(job := self.get(job_id)).state]:
            return
        ending = {"state": "cancelled", "reason": f"cancelled by {owner}", "ended": self.now()}
        spent = {"ran_s": job.ran_until(self.now()), "ledger": JobLedger()}
        job = job.model_copy(update=ending | spent)
        self._database.write_now(_UPDATE, job.state, _stored(job), job.id)
        self._remember(job)
        self._journal.record(_notice(job.id, job.state, job.reason))

    def get(self, job_id: str) -> Job:
        if job := self._unfinished.get(job_id):
            return job
        if found := self._select("WHERE id = ?", job_id):
            return found[0]
        raise UnknownJobError(f"there is no job {job_id!r}; `gputide jobs list` shows them all")

    def all(self) -> list[Job]:
        return self._select("")

    def unfinished(self) -> list[Job]:
        """The queued and running jobs, in the order of the queue."""
        return sorted(self._unfinished.values(), key=lambda job: -job.priority)

    def count_by_state(self) -> dict[str, int]:
        return dict(self._database.read("SELECT state, count(*) FROM jobs GROUP BY state"))

    def last_retraining(self) -> Job | None:
        ran = [job for job in self._select("WHERE state = 'succeeded'") if not job.command]
        return ran[-1] if ran else None

    def start(self, job_id: str, gpus: int, loan_id: str) -> None:
        job, now = self.get(job_id), self.now()
        attempt = {"began": now, "counted": now, "occasion": None, "stop_by": None}
        capped = gpus == job.most_gpus < job.max_gpus
        event = JobStarted(job_id=job_id, loan_id=loan_id, gpus=gpus, capped=capped)
        self._change(
            job,
            "running",
            event,
            reason=event.reason,
            gpus=gpus,
            attempts=job.attempts + 1,
            started=job.started or now,
            ledger=job.ledger.model_copy(update=attempt | {"loan_id": loan_id}),
        )

    def requeue(self, job_id: str, stop: Stop, why: str, **fields: Any) -> None:
        """Puts a running job back in its place in the queue."""
        if (job := self.get(job_id)).state != "running":
            return
        if job.out_of_time:
            reason = f"failed: it ran for its time limit of {job.time_limit_s:g} s"
            self.finish(job_id, "failed", reason, **fields)
        else:
            event = JobRequeued(job_id=job_id, stop=stop, why=why)
            self._change(job, "queued", event, reason=event.reason, gpus=0, **fields)

    def broke_down(self, job_id: str, why: str) -> None:
        """Queues the job again after its loan broke down, unless it keeps killing its lease."""
        if (job := self.get(job_id)).state != "running":
            reason = f"could not start, and is tried again: {why}"
            self.amend(job_id, failed_starts=job.ledger.failed_starts + 1)
            self._change(
                self.get(job_id), "queued", _notice(job_id, "queued", reason), reason=reason
            )
        elif (breakdowns := job.breakdowns + 1) < _MOST_BREAKDOWNS:
            self.requeue(job_id, "killed", why, breakdowns=breakdowns)
        else:
            reason = f"failed: its loan broke down {breakdowns} times; last, {why}"
            self.finish(job_id, "failed", reason, breakdowns=breakdowns)

    def finish(self, job_id: str, state: JobState, reason: str, **fields: Any) -> None:
        fields |= {"ended": self.now(), "ledger": JobLedger()}
        self._change(
            self.get(job_id), state, _notice(job_id, state, reason), reason=reason, **fields
        )

    def amend(self, job_id: str, **fields: Any) -> None:
        """Changes fields of the job or of its ledger, with no entry in the history."""
        if job := self._unfinished.get(job_id):
            own = {name: fields.pop(name) for name in fields.keys() & JobLedger.model_fields.keys()}
            self._store(job, ledger=job.ledger.model_copy(update=own), **fields)

    def remark(self, job_id: str, code: str, remark: str, **fields: Any) -> None:
        """Amends the job, and says why in the history and in its reason."""
        event = Notice(action="job", code=code, text=f"{job_id}: {remark}", job_id=job_id)
        self._remark(job_id, event, remark, **fields)

    def add_loss(self, loss: WorkLost) -> None:
        """Counts the work that a killed attempt had not saved."""
        job = self.get(loss.job_id)
        steps = job.lost_steps if loss.steps is None else (job.lost_steps or 0) + loss.steps
        self._remark(
            job.id, loss, loss.reason, lost_s=round(job.lost_s + loss.seconds, 1), lost_steps=steps
        )

    def next_loan_id(self) -> str:
        """A loan is numbered after the journal's newest entry, which is the decision to lend."""
        return f"loan-{self._ids.in_journal().entry}"

    def _remark(self, job_id: str, event: Event, remark: str, **fields: Any) -> None:
        if job := self._unfinished.get(job_id):
            self._journal.record(event)
            self.amend(job_id, reason=f"{job.reason}; {remark}", **fields)

    def _change(self, job: Job, state: JobState, event: Event, **fields: Any) -> None:
        if state in TRANSITIONS[job.state]:
            self._store(job, state=state, **fields)
            self._journal.record(event)

    def _store(self, job: Job, **fields: Any) -> Job:
        job = job.model_copy(update=fields)
        self._database.write(_UPDATE, job.state, _stored(job), job.id)
        self._remember(job)
        return job

    def _remember(self, job: Job) -> None:
        self._unfinished[job.id] = job
        if job.finished:
            del self._unfinished[job.id]
            self._drop_unused_variables()

    def _load_variables(self, variables: JobVariables) -> None:
        for job in [job for job in self._unfinished.values() if job.env_names]:
            if job.ledger.env:  # Up to 0.3.0 they were in its row, which is now written without.
                variables.save(job.id, job.ledger.env)
            if values := variables.load(job.id):
                self.amend(job.id, env=values)
            else:
                reason = "failed: the values of its --env are lost; submit it again"
                self.finish(job.id, "failed", reason)
        self._drop_unused_variables()
        self._database.empty_wal()

    def _drop_unused_variables(self) -> None:
        if self._variables:
            self._variables.keep_only(self._unfinished)

    def _select(self, where: str, *values: str) -> list[Job]:
        rows = self._database.read(f"SELECT job FROM jobs {where} ORDER BY number", *values)
        return [Job.model_validate_json(text) for (text,) in rows]


def _notice(job_id: str, state: JobState, reason: str) -> Notice:
    return Notice(action="job", code=state, text=f"{job_id} {reason}", job_id=job_id)


def _stored(job: Job) -> str:
    return json.dumps(job.model_dump(mode="json") | {"ledger": job.ledger.model_dump(mode="json")})


def _size(submission: Submission, lendable_gpus: int) -> tuple[int, int]:
    least = max(1, lendable_gpus) if submission.min_gpus == "all" else submission.min_gpus
    most = submission.max_gpus or lendable_gpus
    if least > lendable_gpus:
        raise UsageError(
            f"the job needs {count(least, 'GPU')}, but this site can lend at most "
            f"{lendable_gpus}; ask for fewer with --gpus. If the site has more, lower "
            "policy.min_serving_gpus, or raise policy.recall_deadline_s so that they can return"
            + (". `gputide train --local` needs no GPU" if submission.command is None else "")
        )
    if least > most:
        raise UsageError(f"the job asks for {least} to {most} GPUs; MIN must not exceed MAX")
    return least, min(most, lendable_gpus)


def _no_size(submission: Submission) -> tuple[int, int]:
    """On a site with no GPU, only a retraining runs: on the CPU, at low priority."""
    if submission.command or submission.min_gpus not in (1, "all"):
        raise UsageError(
            "this site has no GPU to lend; only `gputide train`, without --gpus, runs on its CPU"
        )
    return 0, 0


def _check_length(submission: Submission) -> None:
    for what, text, where in (
        ("command", " ".join(submission.command or ()), "a script"),
        ("environment", json.dumps(submission.env), "a file"),
    ):
        if (size_bytes := len(text.encode())) > _MAX_BYTES:
            raise UsageError(
                f"the {what} has {size_bytes:,} bytes, and may have {_MAX_BYTES:,}; "
                f"put it in {where} in the working folder"
            )
