"""What no real chassis serves: the simulated hosts' view of their GPUs, and the violations."""

from dataclasses import asdict

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from gputide.fabric.simulator.chassis import SimulatedChassis


def sim_routes(chassis: SimulatedChassis) -> list[Route]:
    async def violations(_: Request) -> Response:
        return JSONResponse([asdict(violation) for violation in chassis.violations])

    async def visible_gpus(request: Request) -> Response:
        return JSONResponse([gpu.uuid for gpu in chassis.gpus_on(request.path_params["host"])])

    async def hold(request: Request) -> Response:
        chassis.hold(request.path_params["uuid"], request.path_params["host"])
        return Response(status_code=204)

    async def release(request: Request) -> Response:
        chassis.release(request.path_params["uuid"], request.path_params["host"])
        return Response(status_code=204)

    return [
        Route("/sim/violations", violations),
        Route("/sim/hosts/{host}/gpus", visible_gpus),
        Route("/sim/hosts/{host}/holds/{uuid}", hold, methods=["PUT"]),
        Route("/sim/hosts/{host}/holds/{uuid}", release, methods=["DELETE"]),
    ]
