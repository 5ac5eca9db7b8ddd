"""What `report` answers. None is always "not known", and never stands for zero."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from gputide.api.diagnosis import Bottleneck
from gputide.api.status import Entry
from gputide.api.telemetry import BySender
from gputide.models.registry.metadata import HeldOutScores

Basis = Literal["schedule", "last_day", "given"]


class GpuHours(BaseModel):
    """The GPU-hours that were lent, and what became of them. The others add up to `lent`."""

    lent: float
    useful: float
    # Changing between serving and training, and waiting for a job to start.
    overhead: float
    # Not yet saved when its job was killed.
    unsaved: float
    # Of jobs that failed or were cancelled.
    failed: float
    # Of retrainings whose model was not promoted.
    rejected: float
    # Of attempts that were cut off with no measure of what they had saved.
    unknown: float


class LostWork(BaseModel):
    # Attempts that were cut off, and not seen to save.
    attempts: int
    seconds: float | None
    steps: int | None
    # False if some of those attempts are missing from either figure.
    complete: bool


class JobFigures(BaseModel):
    id: str
    name: str | None
    # The job's state now, not at the period's end.
    state: str
    reason: str
    attempts: int
    ran_s: float
    # It is 0 for a job that ran on the CPU.
    most_gpus: int
    # As in `Job`: of its latest attempt.
    hosts: list[str]
    transport: str | None
    gpu_hours: float
    useful_gpu_hours: float
    lost: LostWork
    bottleneck: Bottleneck | None = None
    diagnosis: str | None = None
    advice: str | None = None


class JobWait(BaseModel):
    """Time for which one cause kept GPUs from a job."""

    code: str
    seconds: float
    reason: str


class RecallFigures(BaseModel):
    time: datetime
    reason: str
    # The jobs that were running on its GPUs.
    jobs: list[str] = []
    # Empty for a recall by 0.3.0.
    gpu_ids: list[str] = []
    # These are None if the recall has not ended, or if no controller saw its end.
    gpus: int | None = None
    serving: int | None = None
    took_s: float | None = None
    deadline_s: float | None = None
    on_time: bool | None = None
    # Each phase has the time of its slowest GPU, so they need not add up to `took_s`.
    phases_s: dict[str, float] = {}


class PeriodBudget(BaseModel):
    target: float
    # These two leave out probes, which only `by_sender` counts.
    requests: int
    missed: int
    by_sender: BySender
    # The misses, as a share of those that the target allows. Above 1, the SLO was missed.
    spent: float
    requests_while_lent: int
    missed_while_lent: int


class ForecastError(BaseModel):
    # For how long forecasts could be compared with the load.
    judged_s: float
    mean_error_rps: float
    # The errors' sum as a share of the load's (WAPE).
    relative_error: float | None
    # Above 0, the forecast was too high on the whole.
    bias_rps: float
    # The share of the time in which load exceeded even the forecast with its margin.
    above_margin: float


class ModelEvent(BaseModel):
    time: datetime
    version: str
    action: str
    reason: str
    # None where the registry does not record it.
    author: str | None = None
    synthetic: bool | None
    held_out: HeldOutScores | None


class ModelHistory(BaseModel):
    # The live versions. None if there was none.
    before: str | None
    after: str | None
    events: list[ModelEvent]


class PoolUse(BaseModel):
    gpus: int
    # None for a pool of no GPUs.
    busy: float | None


class Pools(BaseModel):
    compared_s: float
    peak_rps: float
    gpu_rps: float
    shared: PoolUse
    separate: PoolUse
    serving: PoolUse
    training: PoolUse


class Incident(BaseModel):
    time: datetime
    code: str
    reason: str


class Stint(BaseModel):
    gpu: str
    use: str
    start: datetime
    end: datetime


class Load(BaseModel):
    """Load, forecast and capacity, as means over the `step_s` from each of `times` (since 1970)."""

    step_s: float
    times: list[float]
    requests_per_s: list[float | None]
    forecast_rps: list[float | None]
    forecast_peak_rps: list[float | None]
    capacity_rps: list[float | None]


class LendingReport(BaseModel):
    simulated: bool | None
    # The site was seen to have no GPU throughout the period.
    cpu_only: bool
    # The period, in the shop's time zone.
    since: datetime
    until: datetime
    timezone: str | None
    basis: Basis
    gpu_hours: GpuHours
    why_no_loan: str | None
    lost: LostWork
    budget: PeriodBudget | None
    forecast: ForecastError | None
    recalls: list[RecallFigures]
    model: ModelHistory | None
    jobs: list[JobFigures]
    waits: list[JobWait]
    pools: Pools | None
    controller_down_s: float | None
    incidents: list[Incident]
    # For each field above that is None, the reason.
    unknown: dict[str, str]
    notes: list[str]
    stints: list[Stint]
    load: Load | None
    entries: list[Entry]
