"""A job's folder: its code, its data, its checkpoints and its output."""

import asyncio
import contextlib
import dataclasses
import logging
import os
import shutil
import stat
import tarfile
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path
from typing import Any, Protocol, TypeVar

from gputide.api.diagnosis import Diagnosis
from gputide.api.jobs import Job
from gputide.base.errors import GputideError, HostError
from gputide.base.files import write_atomically
from gputide.base.logs.job_output import printed_bytes
from gputide.base.processes.account import Account
from gputide.base.processes.kept import python_module
from gputide.config.schema import Config
from gputide.config.state import StateFolder
from gputide.controller.jobs import failures
from gputide.controller.jobs.queue import JobVariables
from gputide.fabric.agent.host import job_account
from gputide.fabric.agent.loan_watch import name_loan
from gputide.fabric.agent.messages import JobRequest, LeaseRequest, LoanCluster
from gputide.fabric.packages.messages import PackageRequest, Requirements
from gputide.fabric.staging.copies import JobNeeds, StagedCopy, Wanted, listing_of
from gputide.models.errors import ModelsError
from gputide.models.training.run_folder import read_outcome, remove_checkpoints
from gputide.recording import telemetry

_READ = stat.S_IRGRP
_WRITE = stat.S_IRGRP | stat.S_IWGRP

log = logging.getLogger(__name__)
Result = TypeVar("Result")

MAX_UPLOAD_BYTES = 200_000_000
_UNCLAIMED_S = 3600
_THREADS = 8
# A quarter of a year's nights.
_KEPT_RETRAININGS = 90
_EVENTS = "events.parquet"
# Names the job's current loan.
_LOAN = "loan"
# In the folder of a job with requirements. It names the upload beside which they are stored.
_UPLOAD_NAME = "upload.name"


def share_job_folder(folder: Path, user: Account) -> None:
    """Gives the user's group its rights in a job's folder. It is safe to repeat."""
    try:
        # These two are shared only once: after that the job may have put links in them.
        if folder.stat().st_gid != user.gid:
            for name in ("code", "run"):
                _share_tree(folder / name, user.gid, _WRITE)
        _share_tree(folder / "data", user.gid, _READ)
        _share(folder, user.gid, _READ)
        # The folder of all jobs does not pass its group on, so retrainings' folders stay closed.
        user.share(folder.parent.resolve(), 0o710)
    except PermissionError as error:
        raise HostError(
            f"{error.filename} cannot be shared with {user.name}; add the controller's user to "
            f"{user.name}'s group as docs/install.md says under 'A user for jobs', and restart it"
        ) from None


def _share_tree(top: Path, gid: int, rights: int) -> None:
    for parent, _, files in os.walk(top, topdown=False):
        for path in (*(Path(parent, name) for name in files), Path(parent)):
            if not path.is_symlink():
                _share(path, gid, rights)


def _share(path: Path, gid: int, rights: int) -> None:
    """Gives the path to the group. A folder also passes the group on to what is made in it."""
    mode = path.stat().st_mode
    rights |= stat.S_IXGRP if mode & stat.S_IXUSR else 0
    rights |= stat.S_ISGID if stat.S_ISDIR(mode) else 0
    os.chown(path, -1, gid)
    path.chmod(mode & stat.S_IRWXU | rights)


class Export(Protocol):
    def __call__(self, state: StateFolder, folder: Path, *, for_model: bool) -> object:
        """Writes the shop's events into the folder, and if `for_model`, also their shards.

        On a site this is `gputide.training.export.export_in_a_child`.
        """


def log_path(state: StateFolder, job_id: str) -> Path:
    return state.jobs / job_id / "output.log"


def run_path(state: StateFolder, job_id: str) -> Path:
    return state.jobs / job_id / "run"


def upload_path(state: StateFolder, upload: str) -> Path:
    return state.uploads / f"{upload}.tar"


def requirements_path(state: StateFolder, upload: str) -> Path:
    """A job's requirements may hold secrets, so they stay off the shared folder."""
    return state.uploads / f"{upload}.json"


class Workspaces:
    """The jobs' folders. They may hang, so call all but `lease` and `launch` via `in_thread`."""

    def __init__(
        self,
        state: StateFolder,
        config: Config,
        *,
        simulated: bool,
        export: Export,
        diagnose: Callable[[Path], Diagnosis],
    ) -> None:
        self._export = export
        self._diagnose = diagnose
        self.simulated = simulated
        self.state = state
        self._config = config
        # A preparation that was given up on leaves its thread running.
        self._changing = threading.Lock()
        self._threads = ThreadPoolExecutor(_THREADS, "workspaces")

    async def in_thread(self, work: Callable[..., Result], *arguments: object) -> Result:
        """Runs `work` in a pool of its own, so that a hung folder takes no thread from a recall."""
        return await asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)

    def prepare(self, job: Job) -> None:
        """Unpacks the job's code, and exports its data. A job that has started keeps both."""
        data = self._folder(job, "data")
        try:
            with self._changing:
                self._folder(job, "run").mkdir(parents=True, exist_ok=True)
                if not self._folder(job, "code").exists():
                    self._unpack(job)
                if job.requirements and job.upload:
                    self._note_requirements(job, job.upload)
                if not job.command and not job.attempts and self._config.model.class_:
                    # Imported here so that commands which only list jobs start quickly.
                    from gputide.models.training.run_folder import pin_code

                    pin_code(self._folder(job, "run"), self._config.model.class_)
                if not (job.attempts and (data / _EVENTS).exists()):
                    (data / _EVENTS).unlink(missing_ok=True)
                    shutil.rmtree(data, ignore_errors=True)
                    self._export(self.state, data, for_model=not job.command)
                self._share(job)
        except (OSError, tarfile.TarError, ModelsError, HostError) as error:
            raise GputideError(f"its folder could not be prepared: {error}") from error

    def listings(self, job_ids: Sequence[str]) -> Wanted:
        """The data files and the packages of each of these jobs that has been prepared."""
        wanted = {}
        for job_id in job_ids:
            if _EVENTS in (data := listing_of(self.state.jobs / job_id / "data")):
                # A job whose requirements are lost is prepared again, which fails and says so.
                with contextlib.suppress(GputideError):
                    wanted[job_id] = JobNeeds(data=data, packages=self._packages(job_id))
        return wanted

    def name_loan(self, job: Job, loan_id: str) -> Path:
        """Has the hosts kill what is left of the job's earlier loans. Returns the file."""
        name_loan(file := self._folder(job, _LOAN), loan_id)
        return file

    def lease(
        self, job: Job, gpus: list[str], cluster: LoanCluster, copy: StagedCopy
    ) -> LeaseRequest:
        """The job's lease on one host. `gpus` and `copy` are that host's."""
        in_all = sum(cluster.gpus_by_host.values())
        env = {
            "GPUTIDE_NUM_GPUS": str(in_all),
            "GPUTIDE_USE_GPU": "1" if in_all and not self.simulated else "0",
            "GPUTIDE_DATA_DIR": str(copy.folder or self._folder(job, "data")),
            "GPUTIDE_RUN_DIR": str(self._folder(job, "run")),
            # The default of torchrun's --nproc-per-node.
            "PET_NPROC_PER_NODE": str(len(gpus)),
            # Its output goes to a file: at once, without colours, and each `print` only once.
            "PYTHONUNBUFFERED": "1",
            "RAY_COLOR_PREFIX": "0",
            "RAY_TRAIN_ENABLE_PRINT_PATCH": "0",
        }
        code = self._folder(job, "code")
        return LeaseRequest(
            purpose="training",
            gpus=gpus,
            cluster=cluster,
            venv=copy.venv,
            env=env,
            folder=code,
            user_env=job.ledger.env,
            for_submitted_job=bool(job.command),
        )

    def launch(self, job: Job) -> JobRequest:
        """The job's command: its own or, for a retraining, `gputide.training.ray_job`."""
        settings = self._config.training.model_dump_json()
        retrain = python_module("gputide.training.ray_job", str(self.state.models), settings)
        return JobRequest(
            command=job.command or retrain,
            cwd=self._folder(job, "code"),
            log=log_path(self.state, job.id),
            id=job.id,
        )

    def result(self, job: Job) -> dict[str, Any] | None:
        outcome = None if job.command else read_outcome(self._folder(job, "run"))
        return dataclasses.asdict(outcome) if outcome else None

    def traces_of_work(self, job: Job) -> object:
        """A value that changes whenever the job prints, or writes in its run folder."""
        newest_ns, size = 0, printed_bytes(log_path(self.state, job.id))
        for path in self._folder(job, "run").rglob("*"):
            with contextlib.suppress(OSError):  # The job may be renaming it.
                found = path.lstat()
                newest_ns, size = max(newest_ns, found.st_mtime_ns), size + found.st_size
        return newest_ns, size

    def record(self, job: Job, sample: telemetry.Sample) -> None:
        try:
            telemetry.append_sample(self._folder(job, telemetry.FILE_NAME), sample)
        except OSError as error:
            log.debug("a sample of %s is lost: %s", job.id, error)

    def diagnosis(self, job: Job) -> Diagnosis:
        return self._diagnose(self.state.jobs / job.id)

    def last_error(self, job: Job) -> str | None:
        return failures.last_error(log_path(self.state, job.id))

    def lost_work(self, job: Job, told: datetime, killed: datetime) -> failures.Loss:
        began = job.ledger.began or told
        times = (began.timestamp(), told.timestamp(), killed.timestamp())
        saves_are = "*" if job.command else "checkpoint*.safetensors"
        return failures.lost_work(self._folder(job, "run"), *times, saves_are=saves_are)

    def sweep(self, ended: Sequence[Job], in_use: Sequence[Job]) -> None:
        """Removes the data and the uploads that no job needs. What jobs wrote stays."""
        with self._changing:
            for data in list(self.state.jobs.glob("*/data")):
                if all(job.id != data.parent.name for job in in_use):
                    shutil.rmtree(data, ignore_errors=True)
        for path in list(self.state.uploads.glob("*")):
            if all(job.upload != path.stem for job in in_use):
                is_old = time.time() - path.stat().st_mtime > _UNCLAIMED_S
                if is_old or any(job.upload == path.stem for job in ended):
                    path.unlink(missing_ok=True)

    def prune(self, retrainings: Sequence[Job]) -> None:
        """Thins out the folders of gputide's own ended retrainings, which come oldest first.

        All lose their checkpoints, and all but the newest their logs and recordings. The empty
        folder stays, as it shows that its id has been used.
        """
        for age, job in enumerate(reversed(retrainings)):
            folder = self.state.jobs / job.id
            # A folder with code in it is a user's job, whose files are never deleted.
            if any(self._folder(job, "code").glob("*")) or not self._folder(job, "run").exists():
                continue
            remove_checkpoints(self.state.models, self._folder(job, "run"))
            if age >= _KEPT_RETRAININGS:
                (folder / _LOAN).unlink(missing_ok=True)
                for file in (*folder.glob("output.log*"), folder / telemetry.FILE_NAME):
                    file.unlink(missing_ok=True)
                for name in ("code", "run"):
                    shutil.rmtree(folder / name, ignore_errors=True)

    def share_begun(self, jobs: Sequence[Job]) -> None:
        """Shares the folders of jobs that were prepared earlier, as `agent.job_user` may be new."""
        with self._changing:
            for job in jobs:
                if self._folder(job, "code").exists():
                    self._share(job)

    def _share(self, job: Job) -> None:
        agent = self._config.agent
        if job.command and self._config.site.hosts and agent.user not in (None, agent.job_user):
            share_job_folder(self.state.jobs / job.id, job_account(agent.job_user))

    def _note_requirements(self, job: Job, upload: str) -> None:
        self._requirements(upload)
        if not (note := self._folder(job, _UPLOAD_NAME)).exists():
            write_atomically(note, upload.encode())

    def _packages(self, job_id: str) -> PackageRequest | None:
        try:
            upload = (self.state.jobs / job_id / _UPLOAD_NAME).read_text()
        except FileNotFoundError:
            return None
        env = JobVariables(self.state.root).load(job_id) or {}
        return PackageRequest(requirements=self._requirements(upload), upload=upload, env=env)

    def _requirements(self, upload: str) -> Requirements:
        path = requirements_path(self.state, upload)
        try:
            return Requirements.model_validate_json(path.read_bytes())
        except (FileNotFoundError, ValueError):
            raise GputideError("its requirements are lost; submit it again") from None

    def _unpack(self, job: Job) -> None:
        partial = self._folder(job, "code.partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        if job.upload:
            with tarfile.open(upload_path(self.state, job.upload)) as archive:
                archive.extractall(partial, filter="data")
        partial.rename(self._folder(job, "code"))

    def _folder(self, job: Job, name: str) -> Path:
        return self.state.jobs / job.id / name
