"""Writes that are answered at once with 202, and go on as a task."""

import asyncio
import itertools
from collections.abc import Awaitable

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from gputide.fabric.errors import ChassisError
from gputide.fabric.simulator.redfish.documents import ROOT, Resource, resource
from gputide.fabric.simulator.redfish.errors import error_reply

TASKS = f"{ROOT}/TaskService/Tasks"
MONITORS = f"{ROOT}/TaskService/TaskMonitors"
KEPT = 100


class Tasks:
    def __init__(self) -> None:
        self._tasks: dict[int, asyncio.Task[Response]] = {}
        self._numbers = itertools.count(1)

    def table(self) -> list[Route]:
        return [
            Route(MONITORS + "/{number:int}", self._monitor),
            Route(TASKS + "/{number:int}", self._show),
        ]

    def start(self, request: Request, write: Awaitable[Response]) -> Response:
        async def run() -> Response:
            try:
                return await write
            except ChassisError as error:
                return await error_reply(request, error)

        number = next(self._numbers)
        self._tasks = {n: t for n, t in self._tasks.items() if n > number - KEPT or not t.done()}
        self._tasks[number] = asyncio.create_task(run())
        return self._accepted(number)

    async def _monitor(self, request: Request) -> Response:
        number = self._number(request)
        task = self._tasks[number]
        return task.result() if task.done() else self._accepted(number)

    async def _show(self, request: Request) -> Response:
        return JSONResponse(self._document(self._number(request)))

    def _number(self, request: Request) -> int:
        number: int = request.path_params["number"]
        if number not in self._tasks:
            raise HTTPException(404)
        return number

    def _accepted(self, number: int) -> Response:
        headers = {"Location": f"{MONITORS}/{number}", "Retry-After": "1"}
        return JSONResponse(self._document(number), 202, headers)

    def _document(self, number: int) -> Resource:
        task, state = self._tasks[number], "Running"
        if task.done():
            state = "Completed" if task.result().status_code < 400 else "Exception"
        monitor = f"{MONITORS}/{number}"
        return resource(f"{TASKS}/{number}", "Task", TaskState=state, TaskMonitor=monitor)
