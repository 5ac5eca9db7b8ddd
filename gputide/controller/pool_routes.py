"""The admin API's route for where each GPU belongs and is bound, and how old the news of it is."""

from datetime import datetime

from fastapi import APIRouter
from pydantic import BaseModel

from gputide.controller.watch import Watch
from gputide.controller.wiring import Parts
from gputide.lending import gate

# Three of the controller's looks at a host.
_HOST_STALE_AFTER_S = 15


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
    # The host on which it is to do that.
    bound_for: str
    # None once it has arrived.
    moving_s: float | None


class PoolPlaces(BaseModel):
    time: datetime
    training_host: str
    # The job that has the loan.
    job_id: str | None
    gateway_counts: Freshness
    hosts: list[HostPlace]
    gpus: list[GpuPlace]


def pool_routes(parts: Parts) -> APIRouter:
    routes = APIRouter()

    @routes.get("/pool")
    async def pool() -> PoolPlaces:
        return _places(parts)

    return routes


def _places(parts: Parts) -> PoolPlaces:
    around, snapshot = parts.around, parts.controller.observe()
    now_s, training_host = around.clock(), around.pool.training_host
    movers = {mover.gpu: mover for mover in parts.controller.movers}
    counts_age_s = now_s - snapshot.evidence.observed_at_s
    return PoolPlaces(
        time=around.now(),
        training_host=training_host,
        job_id=snapshot.pool.borrower_id,
        gateway_counts=Freshness(
            age_s=round(counts_age_s, 1), stale=counts_age_s > gate.STALE_AFTER_S
        ),
        hosts=[_host_place(name, parts.watch) for name in around.agents],
        gpus=[
            GpuPlace(
                id=mover.gpu.id,
                home=mover.gpu.home,
                goal=mover.goal,
                bound_for=training_host if mover.goal == "training" else mover.serving_host,
                moving_s=round(now_s - mover.set_out_s, 1)
                if mover.use == "moving" and not mover.on_trial
                else None,
            )
            for mover in map(movers.__getitem__, around.pool.gpus)
        ],
    )


def _host_place(name: str, watch: Watch) -> HostPlace:
    age_s, problem = watch.host_silent_s(name), watch.host_problems.get(name)
    stale = problem is not None or age_s > _HOST_STALE_AFTER_S
    return HostPlace(
        name=name, readings=Freshness(age_s=round(age_s, 1), stale=stale), problem=problem
    )
