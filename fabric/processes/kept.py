"""The owner's side of a keeper."""

import contextlib
import select
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from enum import IntEnum
from pathlib import Path

import psutil

from gputide.fabric.errors import HostError
from gputide.fabric.logs.log import Log
from gputide.fabric.processes.account import Account

_KILL_TIMEOUT_S = 20
_START_TIMEOUT_S = 30


class Priority(IntEnum):
    NORMAL = 0
    BACKGROUND = 19


def python_module(name: str, *arguments: str) -> list[str]:
    # -P: a folder in the working directory must never shadow one of our imports.
    return [sys.executable, "-P", "-m", name, *arguments]


class KeptProcess:
    """A command whose whole process tree ends when it exits, when stopped, or when we die."""

    def __init__(
        self,
        command: Sequence[str],
        *,
        log: Path | Log,
        cwd: Path,
        env: Mapping[str, str] | None = None,
        pass_fds: Sequence[int] = (),
        account: Account | None = None,
        grace_s: float = 3,
        start_timeout_s: float = _START_TIMEOUT_S,
    ) -> None:
        """Its output becomes a `Log`'s lines, or goes to a plain file as it is."""
        self.log = log.path if isinstance(log, Log) else log
        self.started_s = time.time()
        self._grace_s = grace_s
        user = account.name if account else ""
        log_to = log.packed() if isinstance(log, Log) else str(log.absolute())
        arguments = [str(grace_s), user, log_to, str(cwd.absolute()), *command]
        try:
            self._keeper = subprocess.Popen(
                python_module("gputide.fabric.processes.keeper", *arguments),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=env,
                pass_fds=pass_fds,
                start_new_session=True,
            )
        except OSError as error:
            raise HostError(f"cannot start {command[0]}: {error}") from error
        assert self._keeper.stdin is not None
        assert self._keeper.stdout is not None
        self._lifeline = self._keeper.stdin
        with self._keeper.stdout as output:
            poller = select.poll()
            poller.register(output, select.POLLIN)
            if not poller.poll(start_timeout_s * 1000):
                self._abandon()
                raise HostError(
                    f"cannot start {command[0]}: {self.log} or {cwd} did not open in "
                    f"{start_timeout_s:g} s; check that their disk answers"
                )
            # Nothing, if the command itself could not be run: its log then says why.
            announcement = output.readline().decode().strip() or str(self._keeper.pid)
        if not announcement.isdecimal():
            self.stop()
            raise HostError(f"cannot start {command[0]}: {announcement}")
        self.pid = int(announcement)

    def _abandon(self) -> None:
        """A keeper that waits on a hung disk may outlast even SIGKILL, but runs nothing more."""
        self._keeper.kill()
        self._lifeline.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._keeper.wait(1)

    def pids(self) -> list[int]:
        try:
            tree = psutil.Process(self._keeper.pid).children(recursive=True)
        except psutil.NoSuchProcess:
            return []
        return [process.pid for process in tree] if self.exit_code is None else []

    @property
    def exit_code(self) -> int | None:
        """None for as long as any process of the tree is left."""
        return self._keeper.poll()

    def begin_stop(self) -> None:
        """Sends SIGTERM, and SIGKILL to all that is left after the grace period."""
        self._lifeline.close()

    def stop(self) -> None:
        self.begin_stop()
        try:
            self._keeper.wait(self._grace_s + _KILL_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            raise HostError(f"process {self.pid} or a child of it survives SIGKILL") from None

    def set_priority(self, priority: Priority) -> None:
        """Sets the whole tree's share of the CPU, where the kernel has autogroups.

        Unlike `nice`, an ordinary user can undo this, and it weighs on the tree as a whole.
        """
        for _ in range(50):
            try:
                Path(f"/proc/{self.pid}/autogroup").write_text(str(priority.value))
            except BlockingIOError:  # The kernel takes one such write in 100 ms.
                time.sleep(0.1)
                continue
            except OSError:
                pass
            return
