"""Starts and stops a command under a keeper, the process that clears up after it (see `keeper`)."""

import contextlib
import select
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from enum import IntEnum
from pathlib import Path

import psutil

from gputide.base.errors import HostError
from gputide.base.logs.log import JobLog, Log, packed_log
from gputide.base.processes.account import Account
from gputide.base.processes.cgroups import Cgroups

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
        log: Path | Log | JobLog,
        cwd: Path,
        env: Mapping[str, str] | None = None,
        pass_fds: Sequence[int] = (),
        account: Account | None = None,
        log_account: Account | None = None,
        grace_s: float = 3,
        start_timeout_s: float = _START_TIMEOUT_S,
    ) -> None:
        """`log_account` opens the log and the folder, if that is not for `account` to do."""
        self.log = log if isinstance(log, Path) else log.path
        self.started_s = time.time()
        self._grace_s = grace_s
        users = [each.packed() if each else "" for each in (account, log_account or account)]
        arguments = [str(grace_s), *users, packed_log(log), str(cwd.absolute()), *command]
        try:
            self._keeper = subprocess.Popen(
                python_module("gputide.base.processes.keeper", *arguments),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                bufsize=0,
                env=env,
                pass_fds=pass_fds,
                start_new_session=True,
            )
        except OSError as error:
            raise HostError(f"cannot start {command[0]}: {error}") from error
        assert self._keeper.stdin is not None
        assert self._keeper.stdout is not None
        self._lifeline = self._keeper.stdin
        self._announcements = self._keeper.stdout
        self._announced_code: int | None = None
        self._listening = threading.Lock()
        if not self._has_spoken(start_timeout_s):
            self._abandon()
            raise HostError(
                f"cannot start {command[0]}: {self.log} or {cwd} did not open in "
                f"{start_timeout_s:g} s; check that their disk answers"
            )
        # Nothing, if the command itself could not be run: its log then says why.
        announcement = self._announcements.readline().decode().strip() or str(self._keeper.pid)
        if not announcement.isdecimal():
            self.stop()
            raise HostError(f"cannot start {command[0]}: {announcement}")
        self.pid = int(announcement)

    def _has_spoken(self, timeout_s: float) -> bool:
        poller = select.poll()
        poller.register(self._announcements, select.POLLIN)
        return bool(poller.poll(timeout_s * 1000))

    def _abandon(self) -> None:
        """Kills a keeper that waits on a hung disk. It may linger, but runs nothing more."""
        self._keeper.kill()
        self._lifeline.close()
        self._announcements.close()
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
        with self._listening:
            code = self._keeper.poll()
            if not self._announcements.closed and (code is not None or self._has_spoken(0)):
                with self._announcements:
                    if code is None and (line := self._announcements.readline()):
                        self._announced_code = int(line)
            return self._announced_code if code is None else code

    def begin_stop(self) -> None:
        """Sends SIGTERM, and SIGKILL to all that is left after the grace period."""
        self._lifeline.close()

    def stop(self) -> None:
        self.begin_stop()
        give_up_at_s = time.monotonic() + self._grace_s + _KILL_TIMEOUT_S
        while self.exit_code is None:
            if time.monotonic() > give_up_at_s:
                raise HostError(f"process {self.pid} or a child of it survives SIGKILL")
            time.sleep(0.01)

    def set_priority(self, priority: Priority, cgroups: Cgroups | None = None) -> None:
        """Sets the whole tree's share of the CPU: in a delegated cgroup, or else by its autogroup.

        Unlike `nice`, an ordinary user can undo this, and it weighs on the tree as a whole.
        """
        if (cgroups or Cgroups()).place(self.pids, background=priority is Priority.BACKGROUND):
            return
        for _ in range(50):
            try:
                Path(f"/proc/{self.pid}/autogroup").write_text(str(priority.value))
            except BlockingIOError:  # The kernel takes one such write in 100 ms.
                time.sleep(0.1)
                continue
            except OSError:
                pass
            return
