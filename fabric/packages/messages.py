"""What a job asks pip for, and what a host says of its build."""

from pathlib import Path, PurePosixPath
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field


def _does_not_climb(name: str) -> str:
    if ".." in PurePosixPath(name).parts:
        raise ValueError("it must be inside the working folder, or absolute")
    return name


_Line = Annotated[str, Field(pattern=r"^[^\x00\r\n]+$")]


class Requirements(BaseModel, frozen=True, extra="forbid"):
    """A requirements file, with the files that it includes. Its lines may hold secrets."""

    lines: list[_Line] = Field(repr=False)
    constraints: list[_Line] = Field([], repr=False)
    # The files and folders that the lines name: within the working folder, or absolute on a host.
    paths: list[Annotated[_Line, AfterValidator(_does_not_climb)]] = []
    # False if a line names what may change unseen, such as a Git branch.
    reusable: bool = True


class PackageRequest(BaseModel, frozen=True):
    """One job's packages."""

    requirements: Requirements
    # The job's upload. Unlike its id, this never comes again, even on a site that starts afresh.
    upload: str
    # The job's `--env`.
    env: dict[str, str] = Field({}, repr=False)


class BuildOrder(BaseModel):
    """What the agent asks of a builder."""

    packages: PackageRequest
    working_folder: Path
    cache: Path
    # What must stay in the cache: these, and whatever another builder has taken since that time.
    in_use: list[Path] = []
    taken_since_s: float


class Built(BaseModel):
    """How a build ended: with an environment, or with the cause and the way out."""

    venv: Path | None = None
    problem: str | None = None
