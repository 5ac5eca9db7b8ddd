"""What the stored telemetry answers. None is always a gap, never a zero."""

from datetime import datetime

from pydantic import BaseModel

# On a site with no GPU, the timeline has one row of this name. It trains while a retraining runs.
CPU = "cpu"


class RequestCounts(BaseModel):
    requests: int
    missed: int


class BySender(BaseModel):
    shoppers: RequestCounts
    # Load tests and other test traffic.
    tests: RequestCounts
    probes: RequestCounts
    # Stored by release 0.3.0, which did not record the sender.
    unknown: RequestCounts


class Series(BaseModel):
    subject: str
    name: str
    values: list[float | None]
    # The highest reading in each step, where `values` are means.
    peaks: list[float | None] | None = None


class SeriesSet(BaseModel):
    simulated: bool
    step_s: int
    # When each step begins, in seconds since 1970.
    times: list[int]
    series: list[Series]


class GpuStint(BaseModel):
    gpu: str
    use: str
    host: str | None
    job_id: str | None
    start: datetime
    end: datetime


class Timeline(BaseModel):
    simulated: bool
    since: datetime
    until: datetime
    stints: list[GpuStint]


class Budget(BaseModel):
    target: float
    window_s: int
    # The part of the window in which gateways reported their counts.
    covered_s: float
    # These two leave out probes, as do `spent` and `burn_rates`.
    requests: int
    missed: int
    by_sender: BySender
    # The share of these requests' budget that is gone. It can exceed 1.
    spent: float | None
    burn_rates: dict[str, float | None]
