"""The agent's HTTP API. Only the controller calls it."""

from typing import Annotated

from fastapi import FastAPI, Path, Request
from fastapi.responses import JSONResponse

from gputide.fabric.agent.agent import Agent
from gputide.fabric.agent.messages import HostStatus, JobRequest, LeaseRequest, LeaseStatus
from gputide.fabric.auth import RequireToken
from gputide.fabric.errors import FabricError

# A lease's name becomes the name of a folder.
LeaseName = Annotated[str, Path(pattern=r"^\w[\w-]*$")]


def create_app(agent: Agent, token: str) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.add_middleware(RequireToken, token=token)

    @app.exception_handler(FabricError)
    async def refuse(_: Request, error: FabricError) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, status_code=409)

    @app.get("/host")
    def host() -> HostStatus:
        return agent.status()

    @app.post("/gpus/{uuid}/release")
    def release(uuid: str) -> None:
        agent.release(uuid)

    @app.get("/leases")
    def leases() -> list[LeaseStatus]:
        return agent.leases()

    @app.put("/leases/{name}")
    def start_lease(name: LeaseName, request: LeaseRequest) -> None:
        agent.start_lease(name, request)

    @app.delete("/leases/{name}")
    def end_lease(name: LeaseName) -> None:
        agent.end_lease(name)

    @app.post("/leases/{name}/warm")
    def mark_warm(name: LeaseName) -> None:
        agent.lease(name).mark_warm()

    @app.put("/leases/{name}/job")
    def start_job(name: LeaseName, job: JobRequest) -> None:
        agent.start_job(name, job)

    @app.post("/leases/{name}/job/stop")
    def ask_job_to_stop(name: LeaseName) -> None:
        agent.lease(name).ask_job_to_stop()

    return app
