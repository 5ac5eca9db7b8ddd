"""A job's folder: its code, its data, its checkpoints and its output."""

import contextlib
import dataclasses
import shutil
import tarfile
import threading
from pathlib import Path
from typing import Any

from gputide.controller.jobs import Job
from gputide.errors import GputideError
from gputide.fabric.agent.messages import JobRequest
from gputide.fabric.processes.kept import python_module
from gputide.models.errors import ModelsError
from gputide.models.settings import TrainingSettings
from gputide.models.training.outcome import read_outcome
from gputide.retraining.data import export_events
from gputide.state import StateFolder

MAX_UPLOAD_BYTES = 200_000_000
_LOG_CHUNK_BYTES = 1_000_000


def log_path(state: StateFolder, job_id: str) -> Path:
    return state.jobs / job_id / "output.log"


def read_log(path: Path, offset: int) -> bytes:
    """The next part of a job's output. Empty at its end, and before the job has started."""
    try:
        with path.open("rb") as file:
            file.seek(min(offset, path.stat().st_size))
            return file.read(_LOG_CHUNK_BYTES)
    except FileNotFoundError:
        return b""


def upload_path(state: StateFolder, upload: str) -> Path:
    return state.uploads / f"{upload}.tar"


class Workspaces:
    def __init__(self, state: StateFolder, training: TrainingSettings, *, simulated: bool) -> None:
        self._state = state
        self._training = training
        self._simulated = simulated
        # A loan that was called off leaves its thread running, and the next loan starts another.
        self._preparing = threading.Lock()

    def prepare(self, job: Job) -> None:
        """Code and data are laid down once, so that a job resumes on what it started with."""
        data = self._folder(job, "data")
        try:
            with self._preparing:
                self._folder(job, "run").mkdir(parents=True, exist_ok=True)
                if not self._folder(job, "code").exists():
                    self._unpack(job)
                if not (data / "events.parquet").exists():
                    export_events(self._state, data, for_model=not job.command)
        except (OSError, tarfile.TarError, ModelsError) as error:
            raise GputideError(f"its folder could not be prepared: {error}") from error

    def environment(self, job: Job, gpus: int) -> dict[str, str]:
        return {
            "GPUTIDE_NUM_GPUS": str(gpus),
            "GPUTIDE_USE_GPU": "0" if self._simulated else "1",
            "GPUTIDE_DATA_DIR": str(self._folder(job, "data")),
            "GPUTIDE_RUN_DIR": str(self._folder(job, "run")),
            # Its output goes to a file: at once, without colours, and each `print` only once.
            "PYTHONUNBUFFERED": "1",
            "RAY_COLOR_PREFIX": "0",
            "RAY_TRAIN_ENABLE_PRINT_PATCH": "0",
            **({"GLOO_SOCKET_IFNAME": "lo"} if self._simulated else {}),
        }

    def launch(self, job: Job) -> JobRequest:
        retrain = python_module(
            "gputide.retraining.ray_job", str(self._state.models), self._training.model_dump_json()
        )
        return JobRequest(
            command=job.command or retrain,
            cwd=self._folder(job, "code"),
            log=log_path(self._state, job.id),
        )

    def result(self, job: Job) -> dict[str, Any] | None:
        outcome = None if job.command else read_outcome(self._folder(job, "run"))
        return dataclasses.asdict(outcome) if outcome else None

    def traces_of_work(self, job: Job) -> object:
        """A value that changes whenever the job prints, or writes in its run folder."""
        newest_ns = size = 0
        for path in (log_path(self._state, job.id), *self._folder(job, "run").rglob("*")):
            with contextlib.suppress(OSError):  # The job may be renaming it.
                found = path.lstat()
                newest_ns, size = max(newest_ns, found.st_mtime_ns), size + found.st_size
        return newest_ns, size

    def tidy(self, job: Job) -> None:
        """Removes the copies made for a job that has finished. What it wrote stays."""
        shutil.rmtree(self._folder(job, "data"), ignore_errors=True)
        if job.upload:
            upload_path(self._state, job.upload).unlink(missing_ok=True)

    def _unpack(self, job: Job) -> None:
        partial = self._folder(job, "code.partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        if job.upload:
            with tarfile.open(upload_path(self._state, job.upload)) as archive:
                archive.extractall(partial, filter="data")
        partial.rename(self._folder(job, "code"))

    def _folder(self, job: Job, name: str) -> Path:
        return self._state.jobs / job.id / name
