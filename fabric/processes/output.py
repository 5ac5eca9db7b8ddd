"""Where a keeper has its command print."""

import contextlib
import os
import threading
from collections.abc import Iterator
from pathlib import Path

from gputide.fabric.logs.log import Log
from gputide.fabric.logs.writer import LogWriter
from gputide.fabric.processes.account import Account

_LAST_LINES_S = 5


class Output:
    """Make it with the account's rights. A plain file takes all as it is, and is never rotated."""

    def __init__(self, log: Path | Log, account: Account | None) -> None:
        self._account = account
        self._copier = None
        if isinstance(log, Log):
            writer = LogWriter(log)
            pipe, self.descriptor = os.pipe()
            # On a thread, so that a disk that hangs cannot keep the keeper from its work.
            self._copier = threading.Thread(target=self._copy, args=(pipe, writer), daemon=True)
        else:
            log.parent.mkdir(parents=True, exist_ok=True)
            self.descriptor = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)

    @contextlib.contextmanager
    def flowing(self) -> Iterator[None]:
        """Enter it after the fork, which is unsafe beside a thread, and leave once all is dead."""
        if self._copier:
            self._copier.start()
        try:
            yield
        finally:
            os.close(self.descriptor)
            if self._copier:
                self._copier.join(_LAST_LINES_S)

    def _copy(self, pipe: int, writer: LogWriter) -> None:
        if self._account:
            self._account.use_files_in_this_thread()
        with os.fdopen(pipe, "rb") as output:
            writer.copy(output)
