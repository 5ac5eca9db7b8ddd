"""The program that brings copies up to date. A kill at any moment loses only the block in hand.

Usage: python -m gputide.fabric.staging.copier REQUEST_FD REPORT_FD
"""

import contextlib
import errno
import hashlib
import os
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from gputide.base.errors import HostError
from gputide.fabric.staging.copies import (
    CopyRequest,
    Listing,
    StagedCopy,
    StagingReport,
    Stamp,
    outdated,
    stamp_of,
)
from gputide.fabric.telemetry.disks import DiskSpeed, measure_disk

_BLOCK_BYTES = 4 * 2**20

_SPEED_FILE = "speed.json"
_MEASURE_S = 1


class _NoRoomError(HostError):
    pass


class _ChangedError(HostError):
    """The original is no longer as it was listed."""


class _Measurement(BaseModel):
    version: Literal[1] = 1
    # The disk's device number, so that another disk mounted there is measured anew.
    device: int
    speed: DiskSpeed


def _free_bytes(folder: Path) -> int:
    return shutil.disk_usage(folder).free


@dataclass(frozen=True)
class Copier:
    """Carries out one `CopyRequest`. It puts each copy on the fastest disk that has room."""

    measure: Callable[[Path, float], DiskSpeed] = measure_disk
    free: Callable[[Path], int] = _free_bytes

    def carry_out(self, request: CopyRequest) -> StagingReport:
        for path in [path for folder in request.folders for path in folder.glob("*/")]:
            if path.name not in request.wanted:
                shutil.rmtree(path, ignore_errors=True)
        speeds = {folder: self._speed(folder) for folder in request.folders if request.wanted}
        return StagingReport(
            copies={job: self._stage(request, job, speeds) for job in request.wanted}
        )

    def _stage(
        self, request: CopyRequest, job: str, speeds: dict[Path, DiskSpeed | None]
    ) -> StagedCopy:
        def merit(folder: Path) -> tuple[bool, float]:
            """A copy stays where it is, as its job may be reading it."""
            speed = speeds[folder]
            return os.access(folder / job, os.F_OK), speed.mb_per_s if speed else 0

        problems, full = [], False
        for folder in sorted(request.folders, key=merit, reverse=True):
            try:
                update_copy(
                    request.jobs / job / "data", folder / job, request.wanted[job], self.free
                )
            except _ChangedError as error:
                return StagedCopy(problem=f"its data will be copied again, as {error}")
            except (HostError, OSError) as error:
                shutil.rmtree(folder / job, ignore_errors=True)
                why = f"cannot be used ({error})" if isinstance(error, OSError) else error
                problems.append(f"{folder.parent} {why}")
                full = full or isinstance(error, _NoRoomError)
            else:
                return StagedCopy(state="ready", folder=folder / job, speed=speeds[folder])
        way_out = "make room there" if full else "mend that"
        return StagedCopy(
            state="full" if full else "failed",
            problem=f"its data could not be staged: {'; '.join(problems)}; {way_out}, or change "
            "agent.data_dirs",
        )

    def _speed(self, folder: Path) -> DiskSpeed | None:
        """The disk's speed, or None if it cannot be measured. Copying there will then show why."""
        path = folder / _SPEED_FILE
        with contextlib.suppress(OSError, ValueError):
            kept = _Measurement.model_validate_json(path.read_bytes())
            if kept.device == folder.stat().st_dev:
                return kept.speed
        with contextlib.suppress(OSError, HostError):
            made = _Measurement(device=folder.stat().st_dev, speed=self.measure(folder, _MEASURE_S))
            path.write_text(made.model_dump_json())
            return made.speed
        return None


def update_copy(
    source: Path, copy: Path, listing: Listing, free: Callable[[Path], int] = _free_bytes
) -> None:
    """Copies the files of the listing that the copy lacks, and resumes a partial one."""
    copy.mkdir(exist_ok=True)
    if not (missing := outdated(copy, listing)):
        return
    partials = {name: _partial(copy / name, stamp) for name, stamp in missing.items()}
    # What else is there came from older data, and may hold a shopper who has been erased.
    kept = {*partials.values(), *(copy / name for name in listing)}
    for path in [path for path in copy.rglob("*") if path not in kept and not path.is_dir()]:
        path.unlink()
    begun = sum(path.stat().st_size for path in partials.values() if path.exists())
    needed = sum(stamp.size for stamp in missing.values()) - begun
    if needed > free(copy):
        for name in missing:
            (copy / name).unlink(missing_ok=True)
    if needed > (left := free(copy)):
        raise _NoRoomError(f"has {_megabytes(left)} free, and the data needs {_megabytes(needed)}")
    try:
        for name, stamp in missing.items():
            _copy_file(source / name, partials[name], stamp)
            partials[name].replace(copy / name)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise _NoRoomError(
                f"filled up ({error.strerror}), and the data needs {_megabytes(needed)}"
            ) from None
        raise
    if outdated(copy, listing):
        raise HostError("does not keep the exact times of files")


def _partial(path: Path, stamp: Stamp) -> Path:
    return path.with_name(f".{path.name}.{stamp.size}-{stamp.mtime_ns}")


def _copy_file(source: Path, partial: Path, stamp: Stamp) -> None:
    partial.parent.mkdir(parents=True, exist_ok=True)
    # The second try starts from nothing, as a power cut may have damaged the part that was there.
    for _ in range(2):
        if _append_the_rest(source, partial, stamp) == _checksum_on_disk(partial):
            os.utime(partial, ns=(stamp.mtime_ns, stamp.mtime_ns))
            return
        partial.unlink()
    raise HostError(f"twice gave back a copy of {source.name} with the wrong checksum")


def _append_the_rest(source: Path, partial: Path, stamp: Stamp) -> bytes:
    """Appends what the partial copy lacks, and returns the checksum of the whole original."""
    checksum = hashlib.sha256()
    try:
        original = source.open("rb")
    except OSError as error:
        raise _ChangedError(f"{source} cannot be read: {error.strerror}") from None
    with original, partial.open("ab") as written:
        if stamp_of(os.fstat(original.fileno())) != stamp:
            raise _ChangedError(f"{source} has changed")
        skip = written.tell()
        while block := original.read(_BLOCK_BYTES):
            checksum.update(block)
            written.write(block[skip:])
            skip = max(0, skip - len(block))
    return checksum.digest()


def _checksum_on_disk(path: Path) -> bytes:
    with path.open("rb") as file:
        os.fsync(file)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return hashlib.file_digest(file, "sha256").digest()


def _megabytes(size_bytes: int) -> str:
    return f"{size_bytes / 1e6:,.1f} MB"


if __name__ == "__main__":
    with os.fdopen(int(sys.argv[1])) as given, os.fdopen(int(sys.argv[2]), "w") as report:
        report.write(
            Copier().carry_out(CopyRequest.model_validate_json(given.read())).model_dump_json()
        )
