"""Runs the commands that touch a GPU, under a deadline and a host-wide lock.

Each runs in a child process, because it may block in the kernel for good.
"""

import os
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from gputide.base.errors import HostError
from gputide.base.locks import try_lock

NOT_INSTALLED = 127

# Holds the locks and the ledger. It is under /run, to outlast the agent but not a reboot.
RUN_FOLDER = "run/gputide-hotplug"
DRIVER_LOCK = "driver.lock"

_OTHER_PROCESS_S = 5
_MOVING = "This host is busy moving other GPUs; try again."


class OverdueError(HostError):
    """A command ran out of time. It may still be at work in the kernel."""


@dataclass(frozen=True)
class CommandResult:
    code: int
    out: str = ""
    err: str = ""

    @property
    def complaint(self) -> str:
        """The end of the error output, or of standard output, where nvidia-smi reports errors."""
        lines = (self.err.strip() or self.out.strip()).splitlines()
        return " ".join(lines[-2:])[:300].rstrip(".") or f"exit code {self.code}"


class CommandRunner(Protocol):
    def __call__(
        self, argv: Sequence[str], timeout_s: float, locks: Sequence[int] = ()
    ) -> CommandResult:
        """The child inherits the descriptors in `locks`, and so holds them until it has ended."""


def run_command(argv: Sequence[str], timeout_s: float, locks: Sequence[int] = ()) -> CommandResult:
    path = os.pathsep.join([os.getenv("PATH") or os.defpath, "/usr/sbin", "/sbin"])
    try:
        child = subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            errors="replace",
            env={**os.environ, "PATH": path, "LC_ALL": "C"},
            pass_fds=locks,
            start_new_session=True,  # Ctrl-C must not cut a removal in half
        )
    except FileNotFoundError:
        return CommandResult(NOT_INSTALLED, err=f"{argv[0]} is not installed")
    except OSError as error:
        return CommandResult(1, err=f"{argv[0]} did not start: {error.strerror}")
    try:
        out, err = child.communicate(timeout=timeout_s)
    except subprocess.TimeoutExpired:
        child.kill()
        # A process that is blocked in the kernel outlives SIGKILL, so it is reaped on the side.
        threading.Thread(target=child.communicate, daemon=True).start()
        raise OverdueError(
            f"`{' '.join(argv)}` (pid {child.pid}) did not finish in {timeout_s:.0f} s; "
            "look for NVRM and pcieport lines in the kernel's log."
        ) from None
    return CommandResult(child.returncode, out, err)


@dataclass(frozen=True)
class Shell:
    """Runs the commands of one operation, under its locks and within its deadline."""

    runner: CommandRunner
    clock: Callable[[], float]
    sleep: Callable[[float], None]
    until_s: float
    locks: tuple[int, ...] = ()

    @property
    def left_s(self) -> float:
        return self.until_s - self.clock()

    def within(self, seconds: float) -> "Shell":
        return replace(self, until_s=self.clock() + seconds)

    def holding(self, lock: int) -> "Shell":
        return replace(self, locks=(*self.locks, lock))

    def attempt(self, *argv: str) -> CommandResult:
        if self.left_s <= 0:
            raise HostError(f"No time was left for `{' '.join(argv)}`; try again.")
        return self.runner(argv, self.left_s, self.locks)

    def run(self, *argv: str) -> str:
        result = self.attempt(*argv)
        if result.code:
            raise HostError(
                f"`{' '.join(argv)}` failed: {result.complaint}. Run `gputide doctor` on this host."
            )
        return result.out

    def trigger(self, sysfs_file: Path) -> None:
        self.run("sh", "-c", 'echo 1 > "$0"', str(sysfs_file))

    def wait_for(self, happened: Callable[[], object], most_s: float) -> bool:
        until_s = min(self.clock() + most_s, self.until_s)
        while not happened():
            if self.clock() >= until_s:
                return False
            self.sleep(0.25)
        return True


def real_shell(run: CommandRunner = run_command) -> Shell:
    """A shell on the real clock. It has no time until `within` gives it some."""
    return Shell(run, time.monotonic, time.sleep, until_s=time.monotonic())


class BusyError(HostError):
    """Nothing was changed, and another try may succeed."""


class HostLock:
    """A lock on the whole host, which outlasts the agent for as long as one of its commands does.

    Threads queue on a mutex, and its owner takes a file lock that its commands inherit. A command
    that is stuck in the kernel therefore keeps everything else away from the driver, a restarted
    agent included, and stuck commands cannot pile up.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._mutex = threading.Lock()
        self._sharers = 0
        self._sharers_changed = threading.Condition()

    @contextmanager
    def held(self, shell: Shell, wait_s: float) -> Iterator[Shell]:
        until_s = time.monotonic() + wait_s
        if not self._mutex.acquire(timeout=max(wait_s, 0)):
            raise BusyError(_MOVING)
        try:
            with self._sharers_changed:
                self._sharers_changed.wait_for(
                    lambda: not self._sharers, until_s - time.monotonic()
                )
            with self._file_locked(shell, min(wait_s, _OTHER_PROCESS_S), shared=False) as locked:
                yield locked
        finally:
            self._mutex.release()

    @contextmanager
    def shared(self, shell: Shell, wait_s: float) -> Iterator[Shell]:
        """Holds it beside others who only look. It gives way to a thread that waits in `held`."""
        with self._sharers_changed:
            if self._mutex.locked():
                raise BusyError(_MOVING)
            self._sharers += 1
        try:
            with self._file_locked(shell, wait_s, shared=True) as locked:
                yield locked
        finally:
            with self._sharers_changed:
                self._sharers -= 1
                self._sharers_changed.notify_all()

    @contextmanager
    def _file_locked(self, shell: Shell, wait_s: float, *, shared: bool) -> Iterator[Shell]:
        descriptor = self._open()
        try:
            if not shell.wait_for(lambda: try_lock(descriptor, shared=shared), wait_s):
                raise BusyError(
                    "An earlier command is stuck in the kernel or in NVIDIA's driver; "
                    f"`fuser -v {self._path}` names it. Restart the host if it does not end."
                )
            yield shell.holding(descriptor)
        finally:
            os.close(descriptor)  # to unlock would take the lock from a stuck child too

    def _open(self) -> int:
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            return os.open(self._path, os.O_RDONLY | os.O_CREAT, 0o600)
        except OSError as error:
            raise HostError(
                f"Cannot open {self._path} ({error.strerror}); run the agent as root."
            ) from error
