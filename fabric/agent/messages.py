"""What the controller and an agent say to each other."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from gputide.fabric.telemetry.readings import GpuReading

Purpose = Literal["serving", "training"]


class LeaseRequest(BaseModel):
    purpose: Purpose
    gpus: list[str] = Field(min_length=1)
    # Added to the environment of the lease's Ray workers and of its job.
    env: dict[str, str] = {}


class JobRequest(BaseModel):
    command: list[str] = Field(min_length=1)
    cwd: Path
    log: Path


class LeaseStatus(BaseModel):
    name: str
    purpose: Purpose
    gpus: list[str]
    state: Literal["starting", "ready", "dead"]
    pid: int
    job_exit_code: int | None = None


class HostStatus(BaseModel):
    gpus: list[str]
    readings: list[GpuReading]
