"""The site's state and its history, as `gputide status` and the admin API show them."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from gputide.api.overrides import Override
from gputide.fabric.telemetry.readings import GpuReading, HostReading, PortReading

Use = Literal["serving", "training", "moving", "quarantined"]


class GpuStatus(BaseModel):
    id: str
    uuid: str
    # The chassis's name for the GPU, if that is not its UUID.
    chassis_id: str | None = None
    host: str | None
    use: Use
    # The job that it is lent to.
    job: str | None = None
    cordoned: bool
    # While it moves: the step under way, and why the last try failed.
    step: str | None
    problem: str | None
    # How to bring a quarantined GPU back.
    way_back: str | None = None
    telemetry: GpuReading | None


class SiteHost(BaseModel):
    name: str
    # `silent`: its agent does not answer. A cordoned host is `cordoned` whether or not it does.
    state: Literal["up", "silent", "cordoned"]
    cordoned: bool
    # The ids of the GPUs whose home it is.
    gpus: list[str]
    jobs: list[str]
    # `frozen`: it reports counts, but answers no request. None if the host has no gateway.
    gateway: Literal["up", "silent", "frozen"] | None
    # The load that is assumed for its gateway, on top of what the others count.
    assumed_rps: float
    # What is wrong with it, and what follows from that.
    note: str | None


class SloStatus(BaseModel):
    threshold_ms: float
    target: float
    window_s: float
    # All that the gate counts: the sum of the next three.
    requests: int
    shoppers: int
    tests: int
    probes: int
    attainment: float | None


class ForecastStatus(BaseModel):
    # The most load expected within `horizon_s`, with the margin.
    peak_rps: float
    margin_rps: float
    horizon_s: float
    history_days: float


class CapacityStatus(BaseModel):
    """What each part can take flat out, in requests a second."""

    rankers_rps: float
    cpu_rps: float
    gateway_rps: float | None
    # The share of the exact top 10 that the CPUs find, if any scores only a shortlist.
    cpu_recall: float | None = None


class DecisionStatus(BaseModel):
    action: str
    code: str
    reason: str
    would_change: str


class Process(BaseModel):
    role: str
    pid: int
    host: str | None = None


class RecallTimes(BaseModel):
    time: datetime
    gpus: int
    took_s: float
    # GPUs move side by side, so each phase has the time of the one that was slowest in it.
    phases_s: dict[str, float]
    # A step failed, Ray was down or the shared folder hung, so its times are not the usual ones.
    met_fault: bool = False
    # How many of its GPUs the chassis detached and attached. Older records have 0.
    moves: int = 0


class Status(BaseModel):
    simulated: bool
    gpus: list[GpuStatus]
    hosts: list[SiteHost] = []
    rankers: int
    model_version: str | None
    synthetic_model: bool
    requests_per_s: float
    # What serving holds within the SLO.
    capacity_rps: float
    measured: CapacityStatus
    forecast: ForecastStatus
    slo: SloStatus
    decision: DecisionStatus
    shadow: bool
    overrides: list[Override]
    recall_deadline_s: float
    last_recall: RecallTimes | None
    problems: list[str]
    gateway_urls: list[str]
    admin_url: str
    ray_address: str
    chassis_url: str
    processes: list[Process]


class HostTelemetry(BaseModel):
    name: str
    # When the host and its GPUs were read, by the host's own clock.
    time: datetime | None = None
    telemetry: HostReading | None = None
    problem: str | None = None


class Telemetry(BaseModel):
    simulated: bool
    gpus: list[GpuStatus]
    ports: list[PortReading]
    hosts: list[HostTelemetry]


class Entry(BaseModel):
    id: int
    time: datetime
    action: str
    code: str
    reason: str
    job_id: str | None
