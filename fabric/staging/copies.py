"""What a copy of a job's data must hold, whether it is up to date, and the messages about it."""

import contextlib
import os
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, BaseModel, Field

from gputide.fabric.packages.messages import PackageRequest
from gputide.fabric.telemetry.disks import DiskSpeed


class Stamp(NamedTuple):
    """A file's size and time. A copy gets its original's only once its checksum has matched."""

    size: int
    mtime_ns: int


def _stays_inside(name: str) -> str:
    path = PurePosixPath(name)
    if path.is_absolute() or not path.parts or ".." in path.parts or "\0" in name:
        raise ValueError("it must name a file inside the job's data")
    return name


Listing = dict[Annotated[str, AfterValidator(_stays_inside)], Stamp]
# A job's id becomes the name of a folder.
_JobId = Annotated[str, Field(pattern=r"^\w[\w-]*$")]


class JobNeeds(BaseModel):
    """What a host must have before a job can start there."""

    data: Listing
    packages: PackageRequest | None = None


Wanted = dict[_JobId, JobNeeds]


def stamp_of(found: os.stat_result) -> Stamp:
    return Stamp(found.st_size, found.st_mtime_ns)


def listing_of(folder: Path) -> Listing:
    """A folder's files, without links, and without hidden files, which are still being written."""
    listing = {}
    for path in folder.rglob("*"):
        name = path.relative_to(folder)
        hidden = any(part.startswith(".") for part in name.parts)
        if not hidden and not path.is_symlink() and path.is_file():
            with contextlib.suppress(FileNotFoundError):
                listing[str(name)] = stamp_of(path.lstat())
    return listing


def outdated(copy: Path, listing: Listing) -> Listing:
    """The files that the copy lacks. It opens none, so root may call it on a user's folder."""
    return {name: stamp for name, stamp in listing.items() if _stamp_at(copy / name) != stamp}


def _stamp_at(path: Path) -> Stamp | None:
    try:
        return stamp_of(path.lstat())
    except OSError:
        return None


class CopyRequest(BaseModel):
    """What the stager asks of a copier."""

    # The shared folder of jobs, and this site's folder on each of the host's disks.
    jobs: Path
    folders: list[Path]
    # The copies to have. Every other one is removed.
    wanted: dict[_JobId, Listing]


class StagedCopy(BaseModel):
    """How far one job's data and packages are on one host."""

    state: Literal["copying", "ready", "full", "failed"] = "copying"
    # None where the data is read in place.
    folder: Path | None = None
    speed: DiskSpeed | None = None
    # The virtual environment with the job's own packages, if it asked for any.
    venv: Path | None = None
    # Why it waits or has failed, as a whole clause about the job, with the way out.
    problem: str | None = None


class StagingReport(BaseModel):
    copies: dict[str, StagedCopy]
