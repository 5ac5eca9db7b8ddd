"""The agent's side of staging. It stores nothing: the copies themselves say how far they are."""

import contextlib
import hashlib
import math
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from gputide.base.errors import HostError
from gputide.base.logs.log import Log
from gputide.base.processes.account import Account
from gputide.base.processes.kept import KeptProcess, Priority, python_module
from gputide.fabric.packages.messages import Built, PackageRequest
from gputide.fabric.staging.copies import (
    CopyRequest,
    Listing,
    StagedCopy,
    StagingReport,
    Wanted,
    outdated,
)

_RETRY_S = 10
_MOST_CRASHES = 3


class _RunningCopier(Protocol):
    def report(self) -> StagingReport | None: ...

    def stop(self) -> None: ...


class _Builds(Protocol):
    def keep(self, wanted: Mapping[str, PackageRequest]) -> dict[str, Built]:
        """Sets about building these jobs' packages, and returns the builds that have ended."""


class Stager:
    """Gets a host ready for jobs: it has their data copied, and their packages built.

    It starts a copier whenever the wanted copies change or one is not ready.
    """

    def __init__(
        self,
        jobs: Path,
        data_dirs: Sequence[Path],
        start: Callable[[CopyRequest], _RunningCopier],
        account: Account | None = None,
        clock: Callable[[], float] = time.monotonic,
        reader: Account | None = None,
        builds: _Builds | None = None,
        share_results: Callable[[str], None] = lambda job: None,
    ) -> None:
        """The copies are `account`'s. `reader` is the jobs' user, if that is another.

        `share_results` is told of each job that is no longer wanted, as when it has ended.
        """
        self._jobs = jobs
        # Sites may share a disk, and each removes the copies that it does not know.
        site = hashlib.sha256(bytes(jobs)).hexdigest()[:8]
        self._folders = [folder.absolute() / f"staged-{site}" for folder in data_dirs]
        self._start = start
        self._account = account
        self._reader = reader
        self._clock = clock
        self._builds = builds
        self._share_results = share_results
        self._wanted_jobs: set[str] = set()
        self._requested: dict[str, Listing] | None = None
        self._copier: _RunningCopier | None = None
        self._copies: dict[str, StagedCopy] = {}
        self._retry_at_s = -math.inf
        self._crashes = 0
        self._turn = threading.Lock()

    def keep(self, wanted: Wanted) -> StagingReport:
        """Sets about being ready for just these jobs, and says how far each is. Safe to repeat."""
        # A hung disk must not take one more of the agent's threads at each call.
        if not self._turn.acquire(blocking=False):
            raise HostError("an earlier staging call has not returned; check agent.data_dirs")
        try:
            for job in self._wanted_jobs - wanted.keys():
                self._share_results(job)
            self._wanted_jobs = set(wanted)
            copies = self._keep_data({job: needs.data for job, needs in wanted.items()})
            packages = {job: needs.packages for job, needs in wanted.items() if needs.packages}
            built = self._builds.keep(packages) if self._builds else {}
            for job in packages:
                copies[job] = _with_packages(copies[job], built.get(job))
            return StagingReport(copies=copies)
        finally:
            self._turn.release()

    def _keep_data(self, wanted: dict[str, Listing]) -> dict[str, StagedCopy]:
        if not self._folders:
            return {job: StagedCopy(state="ready") for job in wanted}
        self._collect()
        if wanted != self._requested:
            self._copies = {j: c for j, c in self._copies.items() if c.state == "ready"}
        copies = {job: self._check(job, listing) for job, listing in wanted.items()}
        unready = any(copy.state != "ready" for copy in copies.values())
        retry = unready and not self._copier and self._clock() >= self._retry_at_s
        if wanted != self._requested or retry:
            self._start_copier(wanted)
        return copies

    def _check(self, job: str, listing: Listing) -> StagedCopy:
        copy = self._copies.get(job, StagedCopy())
        if copy.state != "ready":
            return copy
        ours = [folder / job for folder in self._folders if folder / job == copy.folder]
        return copy if ours and not outdated(ours[0], listing) else StagedCopy()

    def _collect(self) -> None:
        if not self._copier:
            return
        try:
            if not (report := self._copier.report()):
                return
            self._copies, self._crashes = report.copies, 0
        except HostError as error:
            self._crashes += 1
            state = "failed" if self._crashes >= _MOST_CRASHES else "copying"
            for job, listing in (self._requested or {}).items():
                if self._check(job, listing).state != "ready":
                    problem = f"its data could not be staged: {error}"
                    self._copies[job] = StagedCopy(state=state, problem=problem)
        self._copier.stop()
        self._copier, self._retry_at_s = None, self._clock() + _RETRY_S

    def _start_copier(self, wanted: dict[str, Listing]) -> None:
        if self._copier:
            self._copier.stop()
            self._copier = None
        for folder in self._folders:
            with contextlib.suppress(OSError):  # It is there, or the copier says what is wrong.
                folder.parent.mkdir(exist_ok=True)
                folder.mkdir(mode=0o700)
                if self._account:
                    self._account.give(folder)
            with contextlib.suppress(OSError):
                if self._reader and not folder.is_symlink():
                    self._reader.share(folder, 0o750)
        self._copier = self._start(
            CopyRequest(jobs=self._jobs, folders=self._folders, wanted=wanted)
        )
        self._requested = wanted


def _with_packages(copy: StagedCopy, built: Built | None) -> StagedCopy:
    """The state of a job that needs both its data and its packages. `built` is None until then."""
    if built and built.problem:
        return copy.model_copy(update={"state": "failed", "problem": built.problem})
    if built:
        return copy.model_copy(update={"venv": built.venv})
    if copy.state != "ready":
        return copy
    return copy.model_copy(update={"state": "copying", "problem": "its packages are being built"})


class CopierProcess:
    """A running copier. It is a process of its own, as root may have no rights on a shared disk."""

    def __init__(self, log: Log, account: Account | None, request: CopyRequest) -> None:
        # Files without names, which no job can replace.
        self._report = os.fdopen(os.memfd_create("report"), "w+b")
        with os.fdopen(os.memfd_create("request"), "w+b") as given:
            given.write(request.model_dump_json().encode())
            given.seek(0)
            files = given.fileno(), self._report.fileno()
            command = python_module("gputide.fabric.staging.copier", *map(str, files))
            self._process = KeptProcess(
                command, log=log, cwd=Path("/"), pass_fds=files, account=account, grace_s=0
            )
        self._process.set_priority(Priority.BACKGROUND)

    def report(self) -> StagingReport | None:
        """The copier's report, or None while it works."""
        if (code := self._process.exit_code) is None:
            return None
        self._report.seek(0)
        try:
            return StagingReport.model_validate_json(self._report.read())
        except ValueError:
            raise HostError(f"its copier exited with {code}; see {self._process.log}") from None

    def stop(self) -> None:
        self._process.stop()
        self._report.close()
