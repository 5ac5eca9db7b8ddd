"""The admin API's routes for the registry."""

import asyncio

from fastapi import APIRouter
from pydantic import BaseModel, Field

from gputide.controller.journal import Journal
from gputide.controller.model_desk import ModelChange, ModelDesk, ModelList


class PromoteRequest(BaseModel, extra="forbid"):
    version: str = Field(max_length=100)
    reason: str = Field("promoted by an operator", max_length=1000)


def model_routes(desk: ModelDesk, journal: Journal) -> APIRouter:
    """The desk reads whole files, so it works off the loop that also recalls GPUs."""
    routes = APIRouter()

    def recorded(code: str, change: ModelChange) -> ModelChange:
        journal.record("model", code, f"{change.version} is live: {change.reason}")
        return change

    @routes.get("")
    async def list_models() -> ModelList:
        return await asyncio.to_thread(desk.models)

    @routes.post("/promote")
    async def promote(asked: PromoteRequest) -> ModelChange:
        change = await asyncio.to_thread(desk.promote, asked.version, asked.reason)
        return recorded("promoted", change)

    @routes.post("/rollback")
    async def rollback() -> ModelChange:
        return recorded("rolled_back", await asyncio.to_thread(desk.rollback))

    return routes
