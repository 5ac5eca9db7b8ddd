"""The admin API's routes for single GPUs and for telemetry."""

from fastapi import APIRouter
from pydantic import BaseModel, Field

from gputide.controller.order_desk import OrderDesk
from gputide.controller.orders import Order
from gputide.controller.overrides import Override
from gputide.controller.reporter import Reporter
from gputide.controller.status import GpuStatus
from gputide.controller.telemetry import Telemetry


class Reallocation(BaseModel, extra="forbid"):
    host: str = Field(max_length=200)
    force: bool = False
    owner: str | None = Field(None, min_length=1, max_length=200)
    reason: str | None = Field(None, min_length=1, max_length=1000)
    lasts: str | None = Field(None, max_length=100)


def gpu_routes(reporter: Reporter, desk: OrderDesk) -> APIRouter:
    routes = APIRouter()

    @routes.get("/telemetry")
    async def telemetry() -> Telemetry:
        return reporter.telemetry()

    @routes.get("/gpus")
    async def gpus() -> dict[str, list[GpuStatus]]:
        return {"gpus": reporter.gpus()}

    @routes.post("/gpus/{gpu}/move", status_code=201)
    async def move(gpu: str, asked: Reallocation) -> Override:
        return desk.take(Order(kind="move", gpu=gpu[:200], **asked.model_dump(exclude_none=True)))

    return routes
