"""The site's state and its reason, as `gputide status` and the admin API show it."""

from pydantic import BaseModel

from gputide.controller.snapshot import Use
from gputide.fabric.hardware.base import GpuReading


class GpuStatus(BaseModel):
    id: str
    uuid: str
    host: str | None
    use: Use
    # While it moves: the step under way, and why the last try failed.
    step: str | None
    problem: str | None
    telemetry: GpuReading | None


class SloStatus(BaseModel):
    threshold_ms: float
    target: float
    window_s: float
    requests: int
    attainment: float | None


class DecisionStatus(BaseModel):
    action: str
    code: str
    reason: str


class Process(BaseModel):
    role: str
    pid: int
    host: str | None = None


class Status(BaseModel):
    simulated: bool
    gpus: list[GpuStatus]
    rankers: int
    model_version: str | None
    synthetic_model: bool
    requests_per_s: float
    capacity_rps: float
    slo: SloStatus
    decision: DecisionStatus
    gateway_urls: list[str]
    admin_url: str
    ray_address: str
    chassis_url: str
    processes: list[Process]
