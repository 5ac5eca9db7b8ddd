"""Copies a job's run folder into a folder of the user's."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from pydantic import BaseModel

from gputide.api.jobs import Job, JobState, RunListing
from gputide.base.errors import UsageError
from gputide.base.files import replacing
from gputide.fabric.staging.copies import Stamp, stamp_of


class RunSource(Protocol):
    """A running site, or the state folder of one that is down."""

    def job(self, job_id: str) -> Job: ...

    def run_listing(self, job_id: str) -> RunListing: ...

    def run_file(self, job_id: str, name: str) -> AbstractContextManager[Iterator[bytes] | None]:
        """The file's content in pieces, or None if it is gone."""


class Download(BaseModel):
    id: str
    # As it was when the download began.
    state: JobState
    folder: Path
    # The files and links that the folder now has of the job's, and the files' size in all.
    files: list[str] = []
    size_bytes: int = 0
    # Files that the job added, changed or removed meanwhile. Such a copy may be incomplete.
    changed: list[str] = []
    # With the reason for each.
    left_out: dict[str, str]
    unreadable: list[str]


def download_run(site: RunSource, job_id: str, folder: Path, *, overwrite: bool) -> Download:
    """Files that are there already, by size and time, are skipped. So a second call resumes."""
    job = site.job(job_id)
    listing, folder = site.run_listing(job.id), folder.resolve()
    _refuse_clashes(folder, listing, overwrite=overwrite)
    done = Download(
        id=job.id,
        state=job.state,
        folder=folder,
        left_out=listing.left_out,
        unreadable=listing.unreadable,
    )
    for name in (".", *listing.folders):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for name, stamp in listing.files.items():
        if _has(folder / name, stamp) or _fetch(site, job.id, name, folder / name, stamp):
            done.files.append(name)
            done.size_bytes += (folder / name).stat().st_size
    # Links come last, so that nothing is written through one.
    for name, target in listing.links.items():
        (folder / name).unlink(missing_ok=True)
        (folder / name).symlink_to(_link_text(name, target))
        done.files.append(name)
    before, after = listing.files, site.run_listing(job.id).files
    done.changed = sorted(name for name in before | after if before.get(name) != after.get(name))
    return done


def _fetch(site: RunSource, job_id: str, name: str, path: Path, stamp: Stamp) -> bool:
    with site.run_file(job_id, name) as pieces:
        if pieces is None:
            return False
        with replacing(path) as file:
            file.writelines(pieces)
            file.flush()
            # The time as listed: if the job has written since, the next download sees that.
            os.utime(file.fileno(), ns=(stamp.mtime_ns, stamp.mtime_ns))
    return True


def _has(path: Path, stamp: Stamp) -> bool:
    return path.is_file() and not path.is_symlink() and stamp_of(path.stat()) == stamp


def _link_text(name: str, target: str) -> Path:
    return Path(os.path.relpath(Path("/", target), Path("/", name).parent))


def _refuse_clashes(folder: Path, listing: RunListing, *, overwrite: bool) -> None:
    """Raises before anything is written, if that would replace something or leave the folder."""
    leaves = [*listing.files, *listing.links]
    parents = {str(parent) for name in (*leaves, *listing.folders) for parent in Path(name).parents}
    folders = {".", *listing.folders, *parents}
    for name in sorted({*folders, *leaves}):
        path = folder / name
        is_folder = path.is_dir() and not path.is_symlink()
        if name in folders and name in leaves:
            raise UsageError(f"the site lists {name!r} as both a file and a folder; try again")
        if os.path.lexists(path) and is_folder != (name in folders):
            kind = "a folder" if name in folders else "a file"
            raise UsageError(f"{path} is in the way of {kind}; move it, or name another folder")
    differing = [name for name, stamp in listing.files.items() if not _has(folder / name, stamp)]
    for name, target in listing.links.items():
        link = folder / name
        if not (link.is_symlink() and link.readlink() == _link_text(name, target)):
            differing.append(name)
    if not overwrite and (taken := [name for name in differing if os.path.lexists(folder / name)]):
        more = f", as do {len(taken) - 1:,} more files" if len(taken) > 1 else ""
        raise UsageError(
            f"{folder / taken[0]} is there already, and differs from the job's{more}; add "
            "--overwrite, or name another folder"
        )
