"""The controller's side of the agent's API."""

from typing import Any

import httpx
from pydantic import BaseModel

from gputide.fabric.agent.messages import HostStatus, JobRequest, LeaseRequest, LeaseStatus
from gputide.fabric.errors import HostError

_READ_TIMEOUT_S = 10
_CHANGE_TIMEOUT_S = 60


class AgentClient:
    def __init__(self, http: httpx.AsyncClient, host: str, url: str) -> None:
        self._http = http
        self._host = host
        self._url = url

    async def status(self) -> HostStatus:
        return HostStatus.model_validate(await self._call("GET", "/host"))

    async def release(self, gpu: str) -> None:
        await self._call("POST", f"/gpus/{gpu}/release")

    async def leases(self) -> dict[str, LeaseStatus]:
        leases = map(LeaseStatus.model_validate, await self._call("GET", "/leases"))
        return {lease.name: lease for lease in leases}

    async def live_lease(self, name: str) -> LeaseStatus | None:
        lease = (await self.leases()).get(name)
        return lease if lease and lease.state != "dead" else None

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

    async def _call(self, method: str, path: str, body: BaseModel | None = None) -> Any:
        try:
            reply = await self._http.request(
                method,
                self._url + path,
                json=body.model_dump(mode="json") if body else None,
                timeout=_READ_TIMEOUT_S if method == "GET" else _CHANGE_TIMEOUT_S,
            )
        except httpx.HTTPError as error:
            raise HostError(f"the agent on {self._host} does not answer ({error!r})") from error
        if reply.status_code == httpx.codes.CONFLICT:
            raise HostError(f"{self._host}: {reply.json()['detail']}")
        if reply.is_error:
            raise HostError(f"the agent on {self._host} answered {reply.status_code} to {path}")
        return reply.json()
