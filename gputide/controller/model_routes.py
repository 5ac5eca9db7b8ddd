"""The admin API's routes for the registry."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request
from pydantic import BaseModel, Field

from gputide.controller.journal import Journal
from gputide.controller.model_desk import ModelAdded, ModelChange, ModelDesk, ModelList
from gputide.controller.model_intake import MAX_MODEL_BYTES, decode_model, try_in_a_child
from gputide.models.custom.shop_summary import ShopSummary


class PromoteRequest(BaseModel, extra="forbid"):
    version: str = Field(max_length=100)
    reason: str = Field("promoted by an operator", max_length=1000)


def model_routes(
    desk: ModelDesk,
    journal: Journal,
    try_out: Callable[[Mapping[str, bytes]], None] = try_in_a_child,
) -> APIRouter:
    """The desk reads whole files, so it works off the loop that also recalls GPUs."""
    routes = APIRouter()

    def recorded(code: str, change: ModelChange) -> ModelChange:
        journal.record("model", code, f"{change.version} is live: {change.reason}")
        return change

    @routes.get("")
    async def list_models() -> ModelList:
        return await asyncio.to_thread(desk.models)

    @routes.get("/shop-summary")
    async def shop_summary() -> ShopSummary:
        return await asyncio.to_thread(desk.shop_summary)

    @routes.post("", status_code=201)
    async def add(request: Request) -> ModelAdded:
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_MODEL_BYTES:
                raise HTTPException(413, f"a model may have {MAX_MODEL_BYTES:,} bytes")
        model = await asyncio.to_thread(decode_model, body)
        await asyncio.to_thread(try_out, model.files)
        added = await asyncio.to_thread(desk.add, model)
        outcome = "is live" if added.promoted else "was added"
        journal.record("model", "added", f"{added.version} {outcome}: {added.reason}")
        return added

    @routes.post("/promote")
    async def promote(asked: PromoteRequest) -> ModelChange:
        change = await asyncio.to_thread(desk.promote, asked.version, asked.reason)
        return recorded("promoted", change)

    @routes.post("/rollback")
    async def rollback(seen: Annotated[str | None, Query(alias="from")] = None) -> ModelChange:
        return recorded("rolled_back", await asyncio.to_thread(desk.rollback, seen))

    return routes
