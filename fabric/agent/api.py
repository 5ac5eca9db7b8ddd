"""The agent's HTTP API. Only the control host calls it."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, Header, Path, Request
from fastapi.responses import JSONResponse

from gputide.base.errors import FabricError
from gputide.fabric.agent.agent import Agent
from gputide.fabric.agent.gateways import Gateways
from gputide.fabric.agent.messages import (
    CONTROLLER_HEADER,
    FENCED,
    HostStatus,
    JobRequest,
    LeaseRequest,
    LeaseStatus,
    LeaseUsage,
    Preflight,
    StagingRequest,
)
from gputide.fabric.auth import RequireToken
from gputide.fabric.errors import FencedError, HeldByJobsError
from gputide.fabric.staging.copies import StagingReport
from gputide.fabric.staging.stager import Stager
from gputide.fabric.telemetry.readings import HostReading

CLAIM_LASTS_S = 30

# A lease's name becomes the name of a folder.
LeaseName = Annotated[str, Path(pattern=r"^\w[\w-]*$")]


class Fence:
    """Makes a host obey one controller at a time.

    A controller is named by its machine and state folder, whose lock admits one process. So one
    that was restarted is obeyed at once, and any other only once the first is silent.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._holder: str | None = None
        self._heard_s = 0.0
        self._deciding = threading.Lock()

    def admit(self, controller: str) -> None:
        with self._deciding:
            silent_s = self._clock() - self._heard_s
            if self._holder not in (None, controller) and silent_s < CLAIM_LASTS_S:
                raise FencedError(
                    f"it obeys the controller {self._holder}, last heard {silent_s:.0f} s ago; "
                    f"stop that one and wait {CLAIM_LASTS_S} s"
                )
            self._holder, self._heard_s = controller, self._clock()


@dataclass(frozen=True)
class Services:
    """The parts of an agent that its routes call."""

    agent: Agent
    read_host: Callable[[], HostReading]
    preflight: Callable[[], Preflight]
    stager: Stager
    gateways: Gateways | None = None
    fence: Fence = field(default_factory=Fence)
    simulated: bool = False

    def status(self) -> HostStatus:
        hardware = self.agent.hardware
        return HostStatus(
            gpus=hardware.visible_gpus(),
            readings=hardware.readings(),
            host=self.read_host(),
            time=time.time(),
            failed_start=self.gateways.failed_start if self.gateways else None,
        )

    def usage(self, name: str) -> LeaseUsage:
        lease = self.agent.lease(name)
        own = lease.status().gpus
        # These readings diagnose a job, size it and find it stalled, so simulated ones will not do.
        readings = [] if self.simulated else self.agent.hardware.readings()
        gpus = [reading for reading in readings if reading.uuid in own]
        return LeaseUsage(gpus=gpus, host=self.read_host(), job=lease.usage(), time=time.time())

    def leave_ray(self) -> None:
        """Stops this host's nodes of the site's Ray cluster in good order, after its head has died.

        A new head would kill them, and with them the gateway's open requests. Loans have clusters
        of their own, and go on until the controller recalls them.
        """
        if self.gateways:
            self.gateways.leave_ray()
        self.agent.end_leases("serving")


def create_app(services: Services, token: str) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.add_middleware(RequireToken, token=token)

    @app.exception_handler(FabricError)
    async def refuse(_: Request, error: FabricError) -> JSONResponse:
        leases = {"leases": error.leases} if isinstance(error, HeldByJobsError) else {}
        status = FENCED if isinstance(error, FencedError) else 409
        return JSONResponse({"detail": str(error), **leases}, status)

    async def fenced(controller: Annotated[str, Header(alias=CONTROLLER_HEADER)]) -> None:
        services.fence.admit(controller)

    @app.get("/host")
    def host() -> HostStatus:
        return services.status()

    @app.get("/preflight")
    def preflight() -> Preflight:
        return services.preflight()

    @app.get("/leases")
    def leases() -> list[LeaseStatus]:
        return services.agent.leases()

    @app.get("/leases/{name}/usage")
    def usage(name: LeaseName) -> LeaseUsage:
        return services.usage(name)

    for commands in (_host_commands(services), _lease_commands(services.agent)):
        app.include_router(commands, dependencies=[Depends(fenced)])
    return app


def _host_commands(services: Services) -> APIRouter:
    routes, agent = APIRouter(), services.agent

    @routes.post("/claim")
    async def claim() -> None:
        """Passing the fence is all that it does."""

    @routes.post("/ray/leave")
    def leave_ray() -> None:
        services.leave_ray()

    @routes.post("/gpus/{uuid}/admit")
    def admit(uuid: str) -> None:
        agent.admit(uuid)

    @routes.post("/gpus/{uuid}/release")
    def release(uuid: str) -> None:
        agent.release(uuid)

    @routes.put("/staging")
    def stage(request: StagingRequest) -> StagingReport:
        return services.stager.keep(request.wanted)

    return routes


def _lease_commands(agent: Agent) -> APIRouter:
    routes = APIRouter()

    @routes.put("/leases/{name}")
    def start_lease(name: LeaseName, request: LeaseRequest) -> None:
        agent.start_lease(name, request)

    @routes.delete("/leases/{name}")
    def end_lease(name: LeaseName) -> None:
        agent.end_lease(name)

    @routes.post("/leases/{name}/warm")
    def mark_warm(name: LeaseName) -> None:
        agent.lease(name).mark_warm()

    @routes.put("/leases/{name}/job")
    def start_job(name: LeaseName, job: JobRequest) -> None:
        agent.start_job(name, job)

    @routes.post("/leases/{name}/job/stop")
    def ask_job_to_stop(name: LeaseName) -> None:
        agent.lease(name).ask_job_to_stop()

    return routes
