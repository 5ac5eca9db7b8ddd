"""Kills a lease's processes once its job has been given another loan.

A host that is cut off from the controller may still reach the shared folder, where two attempts of
one job must never write at once. So the job's folder names its current loan. The watch is a process
of its own: it may hang on the disk without harm, and it works on while its agent is frozen.

Usage: python -m gputide.fabric.agent.loan_watch FILE LOAN USER

Standard input has the pids to kill, one a line, and its end ends the watch.
"""

import contextlib
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil

from gputide.base.processes.account import Account
from gputide.base.processes.kept import python_module

_LOOK_S = 0.5
# How long after `name_loan` an earlier loan may still run.
TAKES_EFFECT_S = 3
_WIDTH = 64


def name_loan(file: Path, loan_id: str) -> None:
    """Overwrites the file in place, as NFS clients may take a minute to see one replaced."""
    with os.fdopen(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o644), "w") as opened:
        opened.write(f"{loan_id:<{_WIDTH}}\n")


class LoanWatch:
    def __init__(self, file: Path, loan_id: str, reader: Account | None) -> None:
        """`reader` opens the file, since root may have no rights on a shared disk."""
        self._process = subprocess.Popen(
            python_module(__name__, str(file), loan_id, reader.packed() if reader else ""),
            stdin=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )

    def add(self, pid: int) -> None:
        """Its keeper then ends whatever that process has started."""
        assert self._process.stdin is not None
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(f"{pid}\n".encode())

    def end(self) -> None:
        """Does not wait, as the watch may hang on the disk."""
        self._process.kill()
        threading.Thread(target=self._process.communicate, daemon=True).start()


def _watch(file: Path, loan_id: str, reader: Account | None, kept: list[psutil.Process]) -> None:
    if reader:
        reader.use_files_in_this_thread()
    while True:
        with contextlib.suppress(OSError):  # A file that cannot be read names no other loan.
            if file.read_text(errors="replace").strip() not in ("", loan_id):
                for process in list(kept):
                    with contextlib.suppress(psutil.Error):
                        process.kill()
        time.sleep(_LOOK_S)


def main(file: str, loan_id: str, user: str) -> None:
    kept: list[psutil.Process] = []
    arguments = Path(file), loan_id, Account.unpacked(user) if user else None, kept
    threading.Thread(target=_watch, args=arguments, daemon=True).start()
    for line in sys.stdin:
        with contextlib.suppress(psutil.Error):
            kept.append(psutil.Process(int(line)))


if __name__ == "__main__":
    main(*sys.argv[1:])
