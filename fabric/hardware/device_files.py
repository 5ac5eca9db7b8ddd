"""A file for each simulated GPU, so that a real process can hold one by opening it."""

import fcntl
import os
import signal
from collections.abc import Iterable
from pathlib import Path

from gputide.fabric.hardware.holders import find_holders, held


class DeviceFiles:
    def __init__(self, folder: Path, uuids: Iterable[str]) -> None:
        self._folder = folder
        folder.mkdir(exist_ok=True)
        for uuid in uuids:
            (folder / uuid).touch()

    def require_no_holder(self, uuid: str) -> None:
        path = self._folder / uuid
        if not _is_surely_closed(path) and (holders := find_holders(Path("/"), [path])):
            raise held(uuid, holders)


def _is_surely_closed(path: Path) -> bool:
    """Spares a scan of every process: the kernel grants a write lease only to a sole opener."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError:
        return False
    try:
        # An open in this instant is announced by a signal, and the default one would end us.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError:
        return False
    finally:
        os.close(descriptor)
    return True
