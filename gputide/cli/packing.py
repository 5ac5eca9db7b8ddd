"""Packs a job's working folder, so that later edits do not change a job that is queued."""

import os
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from gputide.errors import UsageError

MAX_BYTES = 100_000_000
MAX_FILES = 10_000

_LEFT_OUT = {".git", "__pycache__", "node_modules"}
# A folder that holds one of these is an environment, a cache or a state folder with its tokens.
_MARKERS = {"pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", "site.lock", "events.sqlite"}


class FolderTooLargeError(UsageError):
    pass


def pack(folder: Path, archive: IO[bytes]) -> None:
    paths, size = [], 0
    for path in _contents(folder):
        paths.append(path)
        size += path.stat().st_size if path.is_file() else 0
        if size > MAX_BYTES or len(paths) > MAX_FILES:
            raise FolderTooLargeError(
                f"{folder} has more than {MAX_BYTES // 10**6} MB or {MAX_FILES:,} files; "
                "give --working-dir a folder with only the code"
            )
    with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
        for path in paths:
            tar.add(path, path.relative_to(folder), recursive=False)
    archive.seek(0)


def _contents(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder, followlinks=True):
        here = Path(parent)
        if here != folder and (here.name in _LEFT_OUT or _MARKERS & {*folders, *files}):
            folders.clear()
            continue
        # A link back to a folder above would never end.
        folders[:] = [f for f in folders if not here.resolve().is_relative_to((here / f).resolve())]
        if here != folder:
            yield here
        yield from (here / name for name in files if (here / name).is_file())
