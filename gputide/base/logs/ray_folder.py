"""Bounds and reads a Ray node's own logs. Ray never deletes those of a worker that has ended."""

import contextlib
import fnmatch
import os
from collections.abc import Collection, Iterator
from pathlib import Path

from gputide.base.logs.log import Limits

_WAY_TO_LOGS = ("session_2*", "logs")
_WRITING = os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK


def rotation_variables(limits: Limits) -> dict[str, str]:
    return {
        "RAY_ROTATION_MAX_BYTES": str(limits.max_bytes),
        "RAY_ROTATION_BACKUP_COUNT": str(limits.keep),
    }


def trim(
    node: Path, limits: Limits, in_use: Collection[str] = (), since_s: float = float("inf")
) -> None:
    """Deletes any log that is too large, then the oldest, until all fit in the room of one of ours.

    It spares the paths `in_use` and files written after `since_s`, and does not count them.
    """
    idle = [
        (found.st_mtime, found.st_size, path)
        for path, found, _ in _logs(node)
        if str(path) not in in_use and found.st_mtime <= since_s
    ]
    room, doomed = limits.max_bytes * (limits.keep + 1), set()
    for _, size, path in sorted(idle, reverse=True):
        # An empty file takes room too, and a crash loop leaves many.
        if size > limits.max_bytes or (room := room - max(size, 4096)) < 0:
            doomed.add(path)
    for path, _, folder in _logs(node) if doomed else ():
        if path in doomed:
            with contextlib.suppress(OSError):
                os.unlink(path.name, dir_fd=folder)


def empty_large_logs(node: Path, limits: Limits) -> None:
    """Empties each log that has outgrown its limit, though Ray has it open.

    This is for a job's node, whose files Ray must not rotate: it would then pass a worker's output
    through a thread, and lose the last lines of a crash. Ray appends, and reads an emptied file
    again from its start.
    """
    for path, found, folder in _logs(node):
        if found.st_size > limits.max_bytes:
            with contextlib.suppress(OSError):
                file = os.open(path.name, _WRITING, dir_fd=folder)
                with os.fdopen(file, "wb") as log:
                    if os.fstat(file).st_nlink == 1:  # Or it is another's file too.
                        log.truncate(0)


def read_logs(node: Path, pattern: str, size: int, *, from_end: bool = False) -> Iterator[bytes]:
    """Up to `size` bytes of each log whose name matches."""
    for path, found, folder in _logs(node):
        if path.match(pattern):
            offset = max(0, found.st_size - size) if from_end else 0
            yield read_untrusted(Path(path.name), size, offset, folder)


def read_untrusted(path: Path, size: int, offset: int = 0, folder: int | None = None) -> bytes:
    """A part of a file. We may be root, so a link or a pipe that a job put there is not read."""
    with contextlib.suppress(OSError):
        file = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        try:
            return os.pread(file, size, offset)
        finally:
            os.close(file)
    return b""


def _logs(node: Path) -> Iterator[tuple[Path, os.stat_result, int]]:
    """Each of a node's logs, with its status and a descriptor of its folder.

    Callers act through that descriptor: a job could swap a folder for a link, and we may be root.
    """
    node = node.resolve()
    with contextlib.suppress(OSError):
        for parent, folders, files, folder in os.fwalk(node):
            if (depth := len(Path(parent).relative_to(node).parts)) < len(_WAY_TO_LOGS):
                folders[:] = fnmatch.filter(folders, _WAY_TO_LOGS[depth])
                continue
            for name in files:
                with contextlib.suppress(FileNotFoundError):
                    found = os.stat(name, dir_fd=folder, follow_symlinks=False)
                    yield Path(parent, name), found, folder
