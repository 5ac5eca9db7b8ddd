"""The admin API's routes for GPUs and hosts: telemetry, places and operators' overrides."""

from datetime import datetime

from fastapi import APIRouter
from pydantic import BaseModel, Field

from gputide.admin.overrides import OverrideService
from gputide.admin.status import StatusReporter
from gputide.api.overrides import Override, OverrideEnding, OverrideRequest
from gputide.api.status import GpuStatus, SiteHost, Telemetry
from gputide.controller.cluster import ClusterState
from gputide.controller.loop import Controller
from gputide.lending import gate

# The controller polls a host three times in this time.
_HOST_STALE_AFTER_S = 15


class MoveRequest(BaseModel, extra="forbid"):
    host: str = Field(max_length=200)
    force: bool = False
    owner: str | None = Field(None, min_length=1, max_length=200)
    reason: str | None = Field(None, min_length=1, max_length=1000)
    lasts: str | None = Field(None, max_length=100)


def gpu_routes(reporter: StatusReporter, overrides: OverrideService) -> APIRouter:
    routes = APIRouter()

    @routes.get("/telemetry")
    async def telemetry() -> Telemetry:
        return reporter.telemetry()

    @routes.get("/gpus")
    async def gpus() -> dict[str, list[GpuStatus]]:
        return {"gpus": reporter.gpus()}

    @routes.get("/hosts")
    async def hosts() -> dict[str, list[SiteHost]]:
        return {"hosts": reporter.hosts()}

    @routes.post("/gpus/{gpu}/move", status_code=201)
    async def move(gpu: str, asked: MoveRequest) -> Override:
        return overrides.add(
            OverrideRequest(kind="move", gpu=gpu[:200], **asked.model_dump(exclude_none=True))
        )

    return routes


def override_routes(overrides: OverrideService) -> APIRouter:
    routes = APIRouter()

    @routes.post("", status_code=201)
    async def add_override(request: OverrideRequest) -> Override:
        return overrides.add(request)

    @routes.post("/end")
    async def end_overrides(asked: OverrideEnding) -> dict[str, list[Override]]:
        return {"ended": overrides.end_overrides(asked)}

    return routes


class Freshness(BaseModel):
    age_s: float
    stale: bool


class HostPlace(BaseModel):
    name: str
    readings: Freshness
    problem: str | None


class GpuPlace(BaseModel):
    id: str
    home: str
    goal: str
    # The host on which it is to reach its goal.
    bound_for: str
    # None once it has arrived.
    moving_s: float | None


class PoolPlaces(BaseModel):
    time: datetime
    # None on a site whose GPUs stay in their hosts.
    training_host: str | None
    # The job that has a loan, or if several have, the first in the queue.
    job_id: str | None
    gateway_counts: Freshness
    hosts: list[HostPlace]
    gpus: list[GpuPlace]


def pool_routes(controller: Controller) -> APIRouter:
    routes = APIRouter()

    @routes.get("/pool")
    async def pool() -> PoolPlaces:
        return _places(controller)

    return routes


def _places(controller: Controller) -> PoolPlaces:
    snapshot = controller.observe()
    now_s, pool = controller.clock(), controller.pool
    movers = {mover.gpu: mover for mover in controller.movers}
    counts_age_s = now_s - snapshot.evidence.observed_at_s
    return PoolPlaces(
        time=controller.now(),
        training_host=pool.training_host,
        job_id=next((job.id for job in snapshot.pool.borrowers), None),
        gateway_counts=Freshness(
            age_s=round(counts_age_s, 1), stale=counts_age_s > gate.STALE_AFTER_S
        ),
        hosts=[_host_place(name, controller.cluster) for name in controller.ports.devices],
        gpus=[
            GpuPlace(
                id=mover.gpu.id,
                home=mover.gpu.home,
                goal=mover.goal,
                bound_for=mover.bound_for,
                moving_s=mover.moving_s and round(mover.moving_s, 1),
            )
            for mover in map(movers.__getitem__, controller.pool.gpus)
        ],
    )


def _host_place(name: str, cluster: ClusterState) -> HostPlace:
    age_s, problem = cluster.host_silent_s(name), cluster.host_problem(name)
    stale = problem is not None or age_s > _HOST_STALE_AFTER_S
    return HostPlace(
        name=name, readings=Freshness(age_s=round(age_s, 1), stale=stale), problem=problem
    )
