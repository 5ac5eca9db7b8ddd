"""Runs one command, and makes sure that nothing it started is left when it is over.

Usage: python -m gputide.fabric.processes.keeper GRACE_S COMMAND...

Standard input is a lifeline: the kernel closes it when the owner dies, even by `kill -9`. The
keeper is a subreaper, so daemons and orphans stay its descendants, and it never has to guess by
name which processes are ours. It prints the command's pid, and exits with the command's code.
"""

import contextlib
import ctypes
import os
import select
import signal
import subprocess
import sys
import time

import psutil

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_CANNOT_RUN = 127
_LIFELINE = 0


def main(grace_s: float, command: list[str]) -> int:
    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signals = _signal_pipe()
    try:
        # A session of its own gives the command its own CPU share; see `KeptProcess.set_priority`.
        child = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=sys.stderr,
            start_new_session=True,
            close_fds=False,
            # The owner takes a killed keeper for an ended command, and may start another.
            preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0),
        )
    except OSError as error:
        print(f"cannot run {command[0]!r}: {error.strerror}", file=sys.stderr)
        return _CANNOT_RUN
    try:
        print(child.pid, flush=True)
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
    sys.exit(main(float(sys.argv[1]), sys.argv[2:]))
