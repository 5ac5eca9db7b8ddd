"""The admin API's routes for overrides."""

from fastapi import APIRouter

from gputide.controller.order_desk import OrderDesk
from gputide.controller.orders import Countermand, Order
from gputide.controller.overrides import Override


def order_routes(desk: OrderDesk) -> APIRouter:
    routes = APIRouter()

    @routes.post("", status_code=201)
    async def take(order: Order) -> Override:
        return desk.take(order)

    @routes.post("/end")
    async def countermand(asked: Countermand) -> dict[str, list[Override]]:
        return {"ended": desk.countermand(asked)}

    return routes
