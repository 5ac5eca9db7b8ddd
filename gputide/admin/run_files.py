"""Reads a job's run folder for someone else.

The job may put a link anywhere in it at any moment, and we can read the site's secrets. So every
step of a path is opened by itself, and never through a link.
"""

import contextlib
import io
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from gputide.api.jobs import RunListing, is_plain_path
from gputide.base.errors import GputideError, UsageError
from gputide.fabric.staging.copies import stamp_of

_PIECE_BYTES = 2**20
_DEEPEST = 100
# Without O_NONBLOCK, opening a named pipe would wait for a writer.
_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


def list_run(run: Path) -> RunListing:
    """What the folder holds now. A job that has not been prepared has none yet."""
    listing = RunListing()
    try:
        with contextlib.suppress(FileNotFoundError), _opened(run) as top:
            _list(top, Path(), run, listing)
    except OSError as error:
        raise GputideError(f"{run} cannot be read: {error.strerror}") from None
    return listing


def open_run_file(run: Path, name: str) -> io.FileIO | None:
    """The file, or None if there is no such plain file, as when the job has just removed it."""
    if not is_plain_path(name):
        raise UsageError(f"{name!r} is not a path within a run folder")
    *folders, last = name.split("/")
    try:
        with contextlib.ExitStack() as held:
            at = held.enter_context(_opened(run))
            for folder in folders:
                at = held.enter_context(_opened(folder, at))
            if not stat.S_ISREG(os.stat(last, dir_fd=at, follow_symlinks=False).st_mode):
                return None
            return io.FileIO(os.open(last, _FILE, dir_fd=at))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise GputideError(f"{run / name} cannot be read: {error.strerror}") from None


def pieces_of(file: io.FileIO) -> Iterator[bytes]:
    """The file up to its present size, so that a job which keeps appending cannot keep us."""
    left = os.fstat(file.fileno()).st_size
    while left and (piece := file.read(min(left, _PIECE_BYTES))):
        left -= len(piece)
        yield piece


@contextlib.contextmanager
def _opened(folder: Path | str, at: int | None = None) -> Iterator[int]:
    descriptor = os.open(folder, _FILE | os.O_DIRECTORY, dir_fd=at)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _list(at: int, within: Path, run: Path, listing: RunListing) -> None:
    for entry in sorted(os.listdir(at)):
        name = str(within / entry)
        if (shown := os.fsencode(name).decode(errors="replace")) != name:
            listing.left_out[shown] = "names that are not UTF-8"
            continue
        try:
            found = os.stat(entry, dir_fd=at, follow_symlinks=False)
            if stat.S_ISLNK(found.st_mode):
                _list_link(name, run / within / os.readlink(entry, dir_fd=at), run, listing)
            elif stat.S_ISREG(found.st_mode):
                os.close(os.open(entry, _FILE, dir_fd=at))
                listing.files[name] = stamp_of(found)
            elif not stat.S_ISDIR(found.st_mode):
                listing.left_out[name] = "special files"
            elif len(within.parts) >= _DEEPEST:
                listing.left_out[name] = f"folders more than {_DEEPEST} deep"
            else:
                with _opened(entry, at) as folder:
                    listing.folders.append(name)
                    _list(folder, within / entry, run, listing)
        except PermissionError:
            listing.unreadable.append(name)
        except (FileNotFoundError, NotADirectoryError):
            pass  # The job has just removed or replaced it.


def _list_link(name: str, target: Path, run: Path, listing: RunListing) -> None:
    inside = os.path.relpath(target, run)
    if is_plain_path(inside):
        listing.links[name] = inside
    else:
        listing.left_out[name] = "links that lead to nothing within the run folder"
