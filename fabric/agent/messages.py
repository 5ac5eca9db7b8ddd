"""What the controller and an agent say to each other."""

from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from gputide.fabric.findings import Finding
from gputide.fabric.staging.copies import Wanted
from gputide.fabric.telemetry.processes import JobReading
from gputide.fabric.telemetry.readings import GpuReading, HostReading

CONTROLLER_HEADER = "x-gputide-controller"
# The status of a command from a controller that the host does not obey.
FENCED = 423

Purpose = Literal["serving", "training"]
Transport = Literal["rdma", "sockets"]


class LoanCluster(BaseModel):
    """The Ray cluster of one loan. It has a training lease on each of the loan's hosts."""

    token: str = Field(repr=False)
    # How many GPUs the loan has on each host. The first has the head, and runs the job.
    gpus_by_host: dict[str, int]
    # The `LeaseStatus.address` of the head's lease. None asks this lease to be the head.
    head_address: str | None = None


class LeaseRequest(BaseModel):
    purpose: Purpose
    # Empty for a retraining on a site that has no GPU.
    gpus: list[str]
    # Every training lease has one.
    cluster: LoanCluster | None = None
    # The lease's processes are killed once this file names another loan than `loan_id`.
    loan_file: Path | None = None
    loan_id: str = ""
    # The virtual environment with the job's own packages, if it asked for any.
    venv: Path | None = None
    # Added to the environment of the lease's Ray workers and of its job.
    env: dict[str, str] = {}
    # Where those processes work, and what their submitter has added, which root must not obey.
    folder: Path | None = None
    user_env: dict[str, str] = Field({}, repr=False)
    # True for a user's command, which runs as `agent.job_user`. False for gputide's retraining.
    for_submitted_job: bool = False
    # Its share of the host's GPUs, and so of its cores and memory. The agent fills this in.
    share_of_host: float = Field(1, gt=0, le=1)


class JobRequest(BaseModel):
    command: list[str] = Field(min_length=1)
    cwd: Path
    log: Path
    # The id by which a restarted controller recognises the job.
    id: str = ""


class StagingRequest(BaseModel):
    wanted: Wanted


class LeaseStatus(BaseModel):
    name: str
    purpose: Purpose
    gpus: list[str]
    state: Literal["starting", "ready", "dead"]
    pid: int
    # Where other hosts' leases join, if this lease is the head of its loan's cluster.
    address: str | None = None
    job_id: str | None = None
    job_exit_code: int | None = None
    # The job was asked to stop while it ran, so its exit code says nothing of its work.
    job_told_to_stop: bool = False
    # Why its host killed the job, as a phrase for the job's reason.
    job_killed_for: str | None = None
    # What carries the job's traffic between hosts, once NCCL has said.
    transport: Transport | None = None
    # Why its node is dead.
    problem: str | None = None
    # The log that says most about the lease, as a path on its host.
    log: Path | None = None


class FailedStart(BaseModel):
    time: datetime
    cause: str


class HostStatus(BaseModel):
    gpus: list[str]
    readings: list[GpuReading]
    host: HostReading
    # By the host's clock, in seconds since the epoch.
    time: float
    # The latest failed start of the gateway's Ray node.
    failed_start: FailedStart | None = None


class LeaseUsage(BaseModel):
    gpus: list[GpuReading]
    host: HostReading
    job: JobReading
    time: float


class Preflight(BaseModel):
    findings: list[Finding]
    # The versions of the software that must match across a site, by name.
    versions: dict[str, str]
    # The UUIDs that its driver lists, on a real host whose GPUs come and go.
    gpus: list[str] | None = None
