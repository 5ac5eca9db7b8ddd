"""What is asked of a job, and what is known of it. Every new field needs a default."""

import signal
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field

from gputide.fabric.packages.messages import Requirements
from gputide.fabric.staging.copies import Stamp

JobState = Literal["queued", "running", "succeeded", "failed", "cancelled"]

_SET_BY_GPUTIDE = ("GPUTIDE_", "CUDA_VISIBLE_DEVICES", "RAY_ADDRESS", "RAY_AUTH_")
# A shell, like `KeptProcess`, reports death by a signal as this plus its number.
_SIGNALLED = 128


def _is_free(name: str) -> str:
    if name.startswith(_SET_BY_GPUTIDE):
        raise ValueError(f"{name} is gputide's to set; choose another name")
    return name


Text = Annotated[str, Field(pattern=r"^[^\x00]*$")]
Owner = Annotated[str, Field(min_length=1, max_length=200)]
Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$"), AfterValidator(_is_free)]


class Submission(BaseModel, extra="forbid", allow_inf_nan=False):
    # None is gputide's own retraining.
    command: list[Text] | None = Field(None, min_length=1)
    # "all" is as many as the site can lend.
    min_gpus: Annotated[int, Field(ge=1)] | Literal["all"] = 1
    # None is all of them.
    max_gpus: int | None = Field(None, ge=1)
    # The working folder, as `POST /api/v1/uploads` named it.
    upload: str | None = Field(None, pattern=r"^[0-9a-f]{32}$")
    # The job's own packages: the name of their file, and its lines, which no reply shows.
    requirements: Text | None = Field(None, min_length=1, max_length=4096)
    packages: Requirements | None = Field(None, repr=False)
    name: Text | None = Field(None, max_length=100)
    priority: int = Field(0, ge=-1000, le=1000)
    time_limit_s: float | None = Field(None, gt=0, le=1e9)
    env: dict[Variable, Text] = Field({}, repr=False)
    owner: Owner = "a user"


def is_plain_path(name: str) -> bool:
    """Whether it is a relative path with no detour, and so stays below where it starts."""
    return "\0" not in name and not {"", ".", ".."}.intersection(name.split("/"))


def _plain_path(name: str) -> str:
    if not is_plain_path(name):
        raise ValueError("it must be a path within the run folder")
    return name


_RunPath = Annotated[str, AfterValidator(_plain_path)]


class RunListing(BaseModel):
    """What a job's run folder holds. Every path starts from that folder."""

    folders: list[_RunPath] = []
    files: dict[_RunPath, Stamp] = {}
    # Where each link leads.
    links: dict[_RunPath, _RunPath] = {}
    # What is not handed out, and why.
    left_out: dict[str, str] = {}
    # What the job has closed to other users.
    unreadable: list[str] = []


class Cancellation(BaseModel, extra="forbid"):
    owner: Owner = "a user"


class JobLedger(BaseModel, frozen=True):
    """What the controller must remember of a job, and shows to no one."""

    # It may hold secrets, so `JobVariables` stores it apart, and only until the job ends.
    env: dict[str, str] = Field({}, repr=False, exclude=True)
    # Loans that broke down before the job had started.
    failed_starts: int = 0
    # The loan of its latest attempt.
    loan_id: str | None = None
    # Of the attempt under way: when it began, and how far `ran_s` has counted it.
    began: datetime | None = None
    counted: datetime | None = None
    # Why it is being stopped, and by when.
    occasion: str | None = None
    stop_by: datetime | None = None
    # The copies of its data that this attempt was given, by host, unless it is read in place.
    staged: dict[str, Path] = {}
    # The stall clocks, over all attempts.
    silent_s: float = 0
    idle_s: float = 0
    # How often its own diagnosis has capped it, and its `ran_s` at the last cap.
    caps: int = 0
    capped_at_s: float = 0


class Job(BaseModel):
    id: str
    name: str | None = None
    state: JobState
    reason: str
    # A queued job's estimated start, if there is one.
    may_start: datetime | None = None
    command: list[str] | None
    env_names: list[str] = []
    priority: int = 0
    time_limit_s: float | None = None
    min_gpus: int
    max_gpus: int
    # The most GPUs that it gets for now, as more would sit idle.
    useful_gpus: int | None = None
    upload: str | None = None
    # The name of its requirements file.
    requirements: str | None = None
    submitted: datetime
    data_as_of: datetime | None = None
    started: datetime | None = None
    ended: datetime | None = None
    attempts: int = 0
    # Attempts that ended because the job's lease died under it.
    breakdowns: int = 0
    ran_s: float = 0
    # Work that attempts had not saved when they were killed. Steps are known if it records them.
    lost_s: float = 0
    lost_steps: int | None = None
    gpus: int = 0
    # The hosts of its latest attempt, and if several, what NCCL chose between them.
    hosts: list[str] = []
    transport: Literal["rdma", "sockets"] | None = None
    exit_code: int | None = None
    signal: str | None = None
    # Of a job that failed: the end of its last traceback, or else of its output.
    error: str | None = None
    # Of a retraining: the model's version and scores, and whether it was promoted.
    result: dict[str, Any] | None = None
    ledger: JobLedger = Field(JobLedger(), exclude=True)

    @property
    def finished(self) -> bool:
        return self.state not in ("queued", "running")

    @property
    def most_gpus(self) -> int:
        return max(self.min_gpus, min(self.max_gpus, self.useful_gpus or self.max_gpus))

    def ran_until(self, now: datetime) -> float:
        """`ran_s`, with what a running job has added since that was last stored."""
        counted = self.ledger.counted if self.state == "running" else None
        return self.ran_s + max(0.0, (now - (counted or now)).total_seconds())

    @property
    def out_of_time(self) -> bool:
        return self.time_limit_s is not None and self.ran_s >= self.time_limit_s


def signal_of(exit_code: int) -> str | None:
    return next((each.name for each in signal.Signals if each + _SIGNALLED == exit_code), None)
