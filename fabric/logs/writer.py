"""Writes to a log, and never fails: no process should die, or fail to start, for its log."""

import contextlib
import re
import sys
from typing import BinaryIO

from gputide.fabric.logs.lines import LONGEST_TEXT, PRINTED, line
from gputide.fabric.logs.log import Log
from gputide.fabric.logs.rotation import append, prepare

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class LogWriter:
    """For one thread at a time."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._lost = 0
        self._why_lost: str | None = None
        try:
            prepare(log.path, log.limits)
        except OSError as error:
            warning = f"Cannot write {log.path} ({error.strerror}); its lines are lost meanwhile."
            with contextlib.suppress(OSError):
                print(warning, file=sys.stderr)

    def write(self, level: str, logger: str, message: str, **fields: str | None) -> None:
        log = self._log
        try:
            if self._lost:
                loss = f"lines lost: {self._lost} ({self._why_lost})"
                append(log.path, log.limits, line(log, "warning", __name__, loss))
                self._lost = 0
            append(log.path, log.limits, line(log, level, logger, message, **fields))
        except OSError as error:
            self._lost += 1
            self._why_lost = error.strerror

    def copy(self, output: BinaryIO) -> None:
        """What a process prints, to its end. Even a line of JSON is only a message."""
        while printed := output.readline(LONGEST_TEXT):
            if text := _COLOUR.sub("", printed.decode(errors="replace")).rstrip():
                self.write("info", PRINTED, text)
