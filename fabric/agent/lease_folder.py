"""A training lease's files on its host, which go when the lease ends."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Collection
from pathlib import Path

from gputide.base.processes.account import Account

_KEPT_LOGS = 20


class LeaseFolder:
    """A new folder in the scratch folder. Its name is short, as Ray's sockets lie below it.

    A job may write only in `node` and `temp`, so the agent finds no link of a job's beside those.
    """

    def __init__(self, scratch: Path, host: str, token: str, account: Account | None) -> None:
        """`account` is the job's user, whose group alone may enter. None is the agent's own."""
        scratch.mkdir(exist_ok=True)
        self.path = Path(tempfile.mkdtemp(prefix="t", dir=scratch))
        # The folder of the lease's Ray node.
        self.node = self.path / "ray"
        self.temp = self.path / "tmp"
        self.token_file = self.path / "token"
        # The job stops when this file appears.
        self.stop_file = self.path / "stop"
        # This file is renamed to the stop file, which works even on a full disk.
        self._spare_file = self.path / "go"
        try:
            (self.path / _owner_mark(host)).touch()
            self._spare_file.touch()
            self.temp.mkdir(0o700)
            self.token_file.touch(0o600)
            self.token_file.write_text(token)
            if account:
                account.give(self.temp)
                account.share(self.token_file, 0o640)
                account.share(self.path, 0o710)
        except OSError:
            self.remove()
            raise

    def create_stop_file(self) -> None:
        with contextlib.suppress(FileNotFoundError):  # It has been created before.
            self._spare_file.replace(self.stop_file)

    def remove(self) -> None:
        remove_folder(self.path)


def folders_of(host: str, scratch: Path) -> list[Path]:
    """The folders of the host's leases. Simulated hosts share one scratch folder."""
    marks = scratch.glob(f"t*/{_owner_mark(host)}")
    # A folder of another user's, such as `tmp`, could hold any file.
    return [mark.parent for mark in marks if mark.parent.lstat().st_uid == os.geteuid()]


def remove_folder(folder: Path) -> None:
    """Removes a lease's folder, following no link. The mark goes last, in case we die meanwhile."""
    for each in (folder / "ray", folder / "tmp", folder):
        shutil.rmtree(each, ignore_errors=True)


def prune_logs(folder: Path, in_use: Collection[Path]) -> None:
    """Deletes all but the newest logs of jobs' leases, with their rotated files."""
    with contextlib.suppress(OSError):  # Another simulated host may be doing the same.
        ended = {*folder.glob("lease-job-*.log")}.difference(in_use)
        for log in sorted(ended, key=lambda each: each.lstat().st_mtime_ns)[:-_KEPT_LOGS]:
            for file in (*folder.glob(f"{log.name}.*"), log):
                file.unlink(missing_ok=True)


def _owner_mark(host: str) -> str:
    return f"of-{host}"
