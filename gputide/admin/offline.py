"""Reads the history and jobs of a site that is not running, straight from its state folder."""

import contextlib
from collections.abc import Iterator

from gputide.admin.run_files import list_run, open_run_file, pieces_of
from gputide.api.diagnosis import Diagnosis
from gputide.api.jobs import Job, RunListing
from gputide.api.status import Entry
from gputide.base.logs.job_output import Chunk, read_output
from gputide.config.state import StateFolder
from gputide.controller.jobs.queue import JobQueue
from gputide.controller.jobs.workspace import log_path, run_path
from gputide.controller.journal.database import open_database
from gputide.controller.journal.entries import Journal
from gputide.insight.diagnosis.diagnose import diagnose_job


class StoredSite:
    """Answers the same questions as `AdminClient`, with no controller."""

    def __init__(self, state: StateFolder) -> None:
        database = open_database(state.journal)
        self._state = state
        self._journal = Journal(database)
        self._jobs = JobQueue(database, self._journal)

    def history(self, limit: int) -> list[Entry]:
        return [*self._journal.entries(limit)]

    def jobs(self) -> list[Job]:
        return [_without_a_site(job) for job in self._jobs.all()]

    def job(self, job_id: str) -> Job:
        return _without_a_site(self._jobs.get(job_id))

    def log(self, job_id: str, offset: int) -> Chunk:
        return read_output(log_path(self._state, self._jobs.get(job_id).id), offset)

    def run_listing(self, job_id: str) -> RunListing:
        return list_run(run_path(self._state, self._jobs.get(job_id).id))

    @contextlib.contextmanager
    def run_file(self, job_id: str, name: str) -> Iterator[Iterator[bytes] | None]:
        file = open_run_file(run_path(self._state, self._jobs.get(job_id).id), name)
        with file or contextlib.nullcontext():
            yield pieces_of(file) if file else None

    def diagnosis(self, job_id: str) -> Diagnosis:
        return diagnose_job(self._state.jobs / self._jobs.get(job_id).id)


def _without_a_site(job: Job) -> Job:
    """Shows an unfinished job as queued: only a controller can tell whether it still runs."""
    adopted = ", which takes it over if it still runs" if job.state == "running" else ""
    waiting = {"state": "queued", "gpus": 0, "reason": f"waiting for the site to run{adopted}"}
    return job if job.finished else job.model_copy(update=waiting)
