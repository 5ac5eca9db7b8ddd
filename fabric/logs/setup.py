"""The one place where a site's process sets up Python's logging."""

import contextlib
import logging
import os
import sys
import threading
import traceback
from types import TracebackType

from gputide.fabric.logs.log import Log
from gputide.fabric.logs.writer import LogWriter

# All that is taken from a call's `extra`.
_FIELDS = ("action", "code", "job_id", "gpu")


class LogHandler(logging.Handler):
    def __init__(self, log: Log) -> None:
        super().__init__()
        self._writer = LogWriter(log)
        # Each line opens the file, and a process that has run out of descriptors must say so.
        self._spare = [os.open(os.devnull, os.O_RDONLY)]

    def emit(self, record: logging.LogRecord) -> None:
        try:
            if self._spare:
                os.close(self._spare.pop())
            given = {name: getattr(record, name, None) for name in _FIELDS}
            fields = {name: str(value) for name, value in given.items() if value is not None}
            if record.exc_info and (error := record.exc_info[1]):
                fields["exception"] = "".join(traceback.format_exception(error)).rstrip()
            self._writer.write(record.levelname.lower(), record.name, record.getMessage(), **fields)
        except Exception:
            self.handleError(record)
        with contextlib.suppress(OSError):
            self._spare = self._spare or [os.open(os.devnull, os.O_RDONLY)]


def log_to(packed: str) -> None:
    """Takes `Log.packed()`, so that code which may not import this can be handed both names."""
    logging.basicConfig(level=logging.INFO, handlers=[LogHandler(Log.unpacked(packed))], force=True)
    logging.getLogger("httpx").setLevel(logging.WARNING)  # It would list every request's URL.
    logging.captureWarnings(True)
    sys.excepthook = _log_crash
    threading.excepthook = lambda ended: _log_crash(ended.exc_type, ended.exc_value, None)


def _log_crash(
    kind: type[BaseException], error: BaseException | None, _: TracebackType | None
) -> None:
    if kind is not SystemExit:
        thread = threading.current_thread()
        what = "the process" if thread is threading.main_thread() else f"thread {thread.name}"
        logging.getLogger(__name__).critical("%s crashed", what, exc_info=error)
