"""The controller's side of the agent's API."""

from typing import Any
from urllib.parse import quote

import httpx
from pydantic import BaseModel

from gputide.base.errors import HostError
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
from gputide.fabric.errors import AgentSilentError, FencedError, HeldByJobsError
from gputide.fabric.staging.copies import StagingReport, Wanted

_CONNECT_TIMEOUT_S = 5
_READ_TIMEOUT_S = 10
_CHANGE_TIMEOUT_S = 60
# Hot-plug may queue: a host handles one GPU at a time, and the training host gets all of them.
_HOT_PLUG_TIMEOUT_S = 180
_REFUSALS: dict[int, type[HostError]] = {409: HostError, FENCED: FencedError}


class AgentClient:
    def __init__(
        self, http: httpx.AsyncClient, host: str, url: str, token: str, controller: str
    ) -> None:
        self._http = http
        self._headers = {
            "authorization": f"Bearer {token}",
            CONTROLLER_HEADER: quote(controller, safe="/:"),
        }
        self._host = host
        self._url = url

    async def status(self) -> HostStatus:
        return HostStatus.model_validate(await self._call("GET", "/host"))

    async def preflight(self) -> Preflight:
        reply = await self._call("GET", "/preflight", timeout_s=_HOT_PLUG_TIMEOUT_S)
        return Preflight.model_validate(reply)

    async def claim(self) -> None:
        await self._call("POST", "/claim", timeout_s=_CONNECT_TIMEOUT_S)

    async def leave_ray(self) -> None:
        await self._call("POST", "/ray/leave", timeout_s=2 * _CHANGE_TIMEOUT_S)

    async def admit(self, gpu: str) -> None:
        await self._call("POST", f"/gpus/{gpu}/admit", timeout_s=_HOT_PLUG_TIMEOUT_S)

    async def release(self, gpu: str) -> None:
        await self._call("POST", f"/gpus/{gpu}/release", timeout_s=_HOT_PLUG_TIMEOUT_S)

    async def leases(self) -> dict[str, LeaseStatus]:
        leases = map(LeaseStatus.model_validate, await self._call("GET", "/leases"))
        return {lease.name: lease for lease in leases}

    async def usage(self, name: str) -> LeaseUsage:
        return LeaseUsage.model_validate(await self._call("GET", f"/leases/{name}/usage"))

    async def stage(self, wanted: Wanted) -> StagingReport:
        request = StagingRequest(wanted=wanted)
        return StagingReport.model_validate(await self._call("PUT", "/staging", request))

    async def start_lease(self, name: str, request: LeaseRequest) -> None:
        await self._call("PUT", f"/leases/{name}", request)

    async def end_lease(self, name: str) -> None:
        await self._call("DELETE", f"/leases/{name}")

    async def mark_warm(self, name: str) -> None:
        await self._call("POST", f"/leases/{name}/warm")

    async def start_job(self, name: str, job: JobRequest) -> None:
        await self._call("PUT", f"/leases/{name}/job", job)

    async def ask_job_to_stop(self, name: str) -> None:
        await self._call("POST", f"/leases/{name}/job/stop")

    async def _call(
        self, method: str, path: str, body: BaseModel | None = None, timeout_s: float | None = None
    ) -> Any:
        timeout_s = timeout_s or (_READ_TIMEOUT_S if method == "GET" else _CHANGE_TIMEOUT_S)
        try:
            reply = await self._http.request(
                method,
                self._url + path,
                json=body.model_dump(mode="json") if body else None,
                headers=self._headers,
                timeout=httpx.Timeout(timeout_s, connect=_CONNECT_TIMEOUT_S),
            )
        except httpx.HTTPError as error:
            raise AgentSilentError(
                f"the agent on {self._host} does not answer at {self._url} ({error!r})"
            ) from error
        if reply.status_code in _REFUSALS:
            message = f"{self._host}: {reply.json()['detail']}"
            if leases := reply.json().get("leases"):
                raise HeldByJobsError(message, leases)
            raise _REFUSALS[reply.status_code](message)
        if reply.status_code == httpx.codes.UNAUTHORIZED:
            raise HostError(
                f"the agent on {self._host} refused the site's token; copy site.token_file there"
            )
        if reply.is_error:
            raise HostError(f"the agent on {self._host} answered {reply.status_code} to {path}")
        return reply.json()
