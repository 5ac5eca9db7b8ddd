"""What a copier is asked to do, and what is known of each copy."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from gputide.fabric.staging.files import Wanted
from gputide.fabric.telemetry.speed import DiskSpeed


class Order(BaseModel):
    # The shared folder of jobs, and this site's folder on each of the host's disks.
    jobs: Path
    folders: list[Path]
    # Every other copy is removed.
    wanted: Wanted


class Staged(BaseModel):
    state: Literal["copying", "ready", "full", "failed"] = "copying"
    # None where the data is read in place.
    folder: Path | None = None
    speed: DiskSpeed | None = None
    problem: str | None = None


class Report(BaseModel):
    copies: dict[str, Staged]
