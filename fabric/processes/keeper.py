"""Runs one command, and makes sure that nothing it started is left when it is over.

Usage: python -m gputide.fabric.processes.keeper GRACE_S USER LOG FOLDER COMMAND...

Standard input is a lifeline: the kernel closes it when the owner dies, even by `kill -9`. The
keeper is a subreaper, so daemons and orphans stay its descendants, and it never has to guess by
name which processes are ours. It prints the command's pid, and exits with the command's code.

LOG is the path of a file that takes the command's output as it is, or else a packed `Log`, to which
the keeper copies that output line by line.

With a USER, only the command becomes that user, so it cannot kill its keeper. The log and the
folder are opened with that user's rights: root may have none on a shared disk, and too many here.
"""

import contextlib
import ctypes
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

from gputide.fabric.logs.log import Log
from gputide.fabric.processes.account import Account
from gputide.fabric.processes.output import Output

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_CANNOT_RUN = 127
_LIFELINE = 0


def main(grace_s: float, user: str, log: Path | Log, folder: Path, command: list[str]) -> int:
    account = Account.named(user) if user else None
    try:
        with account.acting() if account else contextlib.nullcontext():
            output = Output(log, account)
            os.chdir(folder)
    except OSError as error:
        print(error, flush=True)
        return _CANNOT_RUN
    prctl = ctypes.CDLL(None).prctl

    def prepare_child() -> None:
        if account:
            account.become()
        # The owner takes a killed keeper for an ended command, and may start another.
        prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)

    prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signals = _signal_pipe()
    try:
        # A session of its own gives the command its own CPU share; see `KeptProcess.set_priority`.
        child = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output.descriptor,
            stderr=output.descriptor,
            start_new_session=True,
            close_fds=False,
            env={**os.environ, **(account.environment if account else {})},
            preexec_fn=prepare_child,
        )
    except OSError as error:
        with output.flowing():
            os.write(output.descriptor, f"cannot run {command[0]!r}: {error.strerror}\n".encode())
        return _CANNOT_RUN
    with output.flowing():
        return _keep(child, signals, grace_s)


def _keep(child: subprocess.Popen[bytes], signals: int, grace_s: float) -> int:
    try:
        with contextlib.suppress(BrokenPipeError):  # The owner has gone, as the lifeline will tell.
            os.write(sys.stdout.fileno(), f"{child.pid}\n".encode())
        _wait_for_the_end(child, signals)
        child.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(grace_s)
    finally:
        child.kill()
        code = child.wait()
        _kill_descendants()
    return code if code >= 0 else 128 - code


def _signal_pipe() -> int:
    reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(writer)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    return reader


def _wait_for_the_end(child: subprocess.Popen[bytes], signals: int) -> None:
    """Returns when the command has exited, the owner has let go, or the keeper is told to stop."""
    while child.poll() is None:
        readable, _, _ = select.select([_LIFELINE, signals], [], [])
        if _LIFELINE in readable or set(os.read(signals, 4096)) != {signal.SIGCHLD}:
            return
        _reap_orphans(spare=child.pid)


def _reap_orphans(spare: int | None = None) -> None:
    with contextlib.suppress(ChildProcessError):
        while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if ended.si_pid == spare:
                return
            os.waitpid(ended.si_pid, 0)


def _kill_descendants() -> None:
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with contextlib.suppress(psutil.Error):
                process.kill()
        time.sleep(0.02)
        _reap_orphans()


if __name__ == "__main__":
    _, grace, name, log_to, cwd, *words = sys.argv
    target = Log.unpacked(log_to) if log_to.startswith("{") else Path(log_to)
    sys.exit(main(float(grace), name, target, Path(cwd), words))
