"""The agent's side of building jobs' packages. No call waits for a builder."""

import concurrent.futures
import hashlib
import os
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from gputide.base.errors import HostError
from gputide.base.logs.log import Log
from gputide.base.processes.account import Account
from gputide.base.processes.kept import KeptProcess, Priority, python_module
from gputide.fabric.agent.host import Host, job_account
from gputide.fabric.packages.cache import RECORD
from gputide.fabric.packages.messages import BuildOrder, Built, PackageRequest

TIME_LIMIT_S = 3600
# More than one, so that a job whose packages are cached does not wait for another's compiler.
_MOST_AT_ONCE = 3
_MOST_REMEMBERED = 100
_POLL_S = 0.1
# File times come from a coarser clock, and some disks round them down.
_FILE_TIME_S = 2
_SYSTEM_CACHE = Path("/var/cache/gputide")

# Carries out an order, and gives up once the event is set.
Builder = Callable[[BuildOrder, threading.Event], Built]


@dataclass(frozen=True)
class _Running:
    packages: PackageRequest
    started_s: float
    unwanted: threading.Event
    result: concurrent.futures.Future[Built]


class Builds:
    """Starts a builder for each job that wants packages, and keeps what it says."""

    def __init__(self, host: str, jobs: Path, cache: Path, builder: Builder) -> None:
        self._host = host
        self._jobs = jobs
        self._cache = cache
        self._builder = builder
        # Both are by upload. A job is unwanted while its data is exported anew, and keeps its venv.
        self._running: dict[str, _Running] = {}
        self._ended: dict[str, Built] = {}

    def keep(self, wanted: Mapping[str, PackageRequest]) -> dict[str, Built]:
        """Sets about building just these jobs' packages, and returns the builds that have ended."""
        uploads = {packages.upload for packages in wanted.values()}
        self._collect(uploads)
        for upload in uploads & self._ended.keys():
            if (venv := self._ended[upload].venv) and not os.access(venv / RECORD, os.F_OK):
                del self._ended[upload]
        ended = {job: self._ended[p.upload] for job, p in wanted.items() if p.upload in self._ended}
        in_use = [built.venv for built in ended.values() if built.venv]
        for job, packages in wanted.items():
            # A job with the same requirements as one that is being built will find them cached.
            alike = (
                r.packages.requirements == packages.requirements for r in self._running.values()
            )
            if job not in ended and len(self._running) < _MOST_AT_ONCE and not any(alike):
                self._start(job, packages, in_use)
        return ended

    def _collect(self, wanted: set[str]) -> None:
        for upload, running in list(self._running.items()):
            if running.result.done():
                del self._running[upload]
                built = running.result.result()
                if built.venv or not running.unwanted.is_set():
                    self._ended[upload] = built
            elif upload not in wanted:
                running.unwanted.set()
        for upload in [each for each in self._ended if each not in wanted][:-_MOST_REMEMBERED]:
            del self._ended[upload]

    def _start(self, job: str, packages: PackageRequest, in_use: list[Path]) -> None:
        running = _Running(packages, time.time(), threading.Event(), concurrent.futures.Future())
        self._running[packages.upload] = running
        order = BuildOrder(
            packages=packages,
            working_folder=self._jobs / job / "code",
            cache=self._cache,
            in_use=in_use,
            taken_since_s=min(each.started_s for each in self._running.values()) - _FILE_TIME_S,
        )
        threading.Thread(target=self._build, args=(order, running), daemon=True).start()

    def _build(self, order: BuildOrder, running: _Running) -> None:
        try:
            built = self._builder(order, running.unwanted)
        except (HostError, OSError) as error:
            built = Built(problem=str(error))
        if not built.venv or built.venv.parent != self._cache:
            why = f"its packages could not be built on {self._host}: {built.problem}"
            built = Built(problem=why)
        running.result.set_result(built)


@dataclass(frozen=True)
class BuilderProcess:
    """Runs the builder as the job's user, since pip runs the code of whatever it installs."""

    log: Log
    # It must hold none of the site's secrets.
    env: Mapping[str, str]
    # The job's user, or None for the agent's own. It raises HostError if the host lacks that user.
    user: Callable[[], Account | None] = lambda: None
    log_account: Account | None = None
    limit_s: float = TIME_LIMIT_S

    def __call__(self, order: BuildOrder, unwanted: threading.Event) -> Built:
        _make_cache(order.cache, account := self.user())
        # Files without names, as the order holds secrets.
        with (
            os.fdopen(os.memfd_create("order"), "w+b") as given,
            os.fdopen(os.memfd_create("result"), "w+b") as result,
        ):
            given.write(order.model_dump_json().encode())
            given.seek(0)
            files = given.fileno(), result.fileno()
            process = KeptProcess(
                python_module("gputide.fabric.packages.builder", *map(str, files)),
                log=self.log,
                cwd=Path("/"),
                env=self.env,
                pass_fds=files,
                account=account,
                log_account=self.log_account,
                grace_s=0,
            )
            code = self._wait(process, unwanted)
            result.seek(0)
            try:
                return Built.model_validate_json(result.read())
            except ValueError:
                raise HostError(f"the builder exited with {code}; see {process.log}") from None

    def _wait(self, process: KeptProcess, unwanted: threading.Event) -> int | None:
        give_up_at_s = time.monotonic() + self.limit_s
        try:
            process.set_priority(Priority.BACKGROUND)
            while process.exit_code is None and not unwanted.wait(_POLL_S):
                if time.monotonic() > give_up_at_s:
                    raise HostError(
                        f"pip had not finished after {self.limit_s:g} s; build what is slow with "
                        "`pip wheel`, and name those wheels in the requirements"
                    )
        finally:
            process.stop()
        return process.exit_code


def _make_cache(cache: Path, account: Account | None) -> None:
    try:
        if not cache.parent.exists():
            cache.parent.mkdir(parents=True, exist_ok=True)
            cache.parent.chmod(0o755)  # Whatever the agent's umask, the job's user must pass.
        cache.mkdir(mode=0o700, exist_ok=True)
        if account:
            account.give(cache)
    except OSError as error:
        raise HostError(
            f"{cache} cannot be made ({error.strerror}); name a folder on the host's own disk in "
            "agent.data_dirs"
        ) from None


def builds_of(host: Host, jobs: Path, state_folder: Path) -> Builds:
    """The builds of a real agent. `jobs` is the shared folder of jobs."""
    settings = host.settings
    # Where jobs have a user of their own, the state folder is closed to it.
    default = _SYSTEM_CACHE if host.account else state_folder / "venvs"
    place = settings.data_dirs[0].absolute() if settings.data_dirs else default
    # Sites may share a disk, and so do a simulated site's hosts.
    owner = hashlib.sha256(bytes(jobs / host.name / settings.job_user)).hexdigest()[:8]
    builder = BuilderProcess(
        host.logs.log("packages", "builder"),
        {n: value for n, value in host.cluster.environment().items() if not n.startswith("RAY_")},
        user=lambda: job_account(settings.job_user) if host.account else None,
        log_account=host.account,
    )
    return Builds(host.name, jobs, place / f"packages-{owner}", builder)
