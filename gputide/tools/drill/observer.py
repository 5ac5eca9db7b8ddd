"""Looks at a site as an outsider can, and says whether it is healthy."""

import asyncio
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import httpx

from gputide.api.client import AdminClient
from gputide.api.status import GpuStatus, Status
from gputide.base.errors import GputideError, HostError
from gputide.config.plan import Pool, SitePlan
from gputide.models.data.events.store import open_store
from gputide.tools.drill.rules import Lease
from gputide.tools.drill.traffic import TIMEOUT_S

# A dead agent's socket stays open, so only silence gives it away.
_AGENT_SILENT_S = 2


class Observer:
    """Reads the admin API, the agents' leases, the simulated chassis if any, and the store."""

    def __init__(self, plan: SitePlan, http: httpx.AsyncClient) -> None:
        self.admin = AdminClient.connect(plan.admin_url, plan.state.admin_token.read_text())
        self._plan = plan
        self._http = http
        self._agents = plan.agents(http)
        self._names = {gpu.uuid: gpu.id for gpu in plan.pool.gpus}

    async def status(self) -> Status | None:
        try:
            return await asyncio.to_thread(self.admin.status)
        except GputideError:
            return None

    async def leases(self, but_for: Collection[str]) -> list[Lease]:
        """The live leases on every host that answers. The hosts in `but_for` are not asked."""
        asked = (self._leases_on(host) for host in self._agents if host not in but_for)
        return [lease for leases in await asyncio.gather(*asked) for lease in leases]

    async def owners(self, leases: Iterable[Lease]) -> dict[str, str]:
        """Each GPU's host: the one whose bus shows it, or with no chassis, that has it leased."""
        if not self._plan.chassis.moves_gpus:
            return {lease.gpu: lease.host for lease in leases}
        owners: dict[str, str] = {}
        for host in self._plan.hosts:
            on_its_bus = await self._sim("GET", f"hosts/{host.name}/gpus")
            owners |= {self._names[uuid]: host.name for uuid in on_its_bus}
        return owners

    async def violations(self) -> list[str]:
        found = await self._sim("GET", "violations") if self._plan.chassis.moves_gpus else []
        return [f"{each['gpu']}: {each['reason']}" for each in found]

    async def set_chassis_faults(self, faults: Mapping[str, object]) -> None:
        await self._sim("PATCH", "faults", faults)

    def stored_events(self) -> Counter[str]:
        with open_store(self._plan.state.events) as store:
            return Counter(str(e.event_id) for batch in store.live_batches() for e in batch)

    def kept(self) -> set[str]:
        """The jobs, overrides and models that the site still knows."""
        admin = self.admin
        return {
            *(job.id for job in admin.jobs()),
            *(f"override {override.id}" for override in admin.status().overrides),
            *(f"model {model.version}" for model in admin.models().models),
        }

    async def _leases_on(self, host: str) -> list[Lease]:
        try:
            async with asyncio.timeout(_AGENT_SILENT_S):
                leases = await self._agents[host].leases()
        except (HostError, TimeoutError):
            return []
        live = (lease for lease in leases.values() if lease.state != "dead")
        return [Lease(self._names[uuid], host, each.name) for each in live for uuid in each.gpus]

    async def _sim(self, method: str, path: str, body: object = None) -> Any:
        url = f"{self._plan.chassis_url}/sim/{path}"
        try:
            async with asyncio.timeout(TIMEOUT_S):
                reply = await self._http.request(method, url, json=body)
            return reply.raise_for_status().json()
        except (httpx.HTTPError, TimeoutError) as error:
            raise GputideError(f"the simulator does not answer ({error!r})") from None


def health_problems(
    status: Status | None, owners: Mapping[str, str], leases: Collection[Lease], pool: Pool
) -> Iterator[str]:
    """What is wrong with the site: nothing, if each GPU serves at home or is on a sound loan."""
    if status is None:
        yield "the controller does not answer"
        return
    yield from status.problems
    planned = {gpu.id: gpu for gpu in pool.gpus}
    for gpu in status.gpus:
        place = planned[gpu.id].home if gpu.use == "serving" else pool.trains_on(planned[gpu.id])
        if gpu.use not in ("serving", "training"):
            yield f"{gpu.id} is {gpu.use} ({gpu.problem or gpu.step})"
        elif not gpu.host == owners.get(gpu.id) == place:
            yield f"{gpu.id} should be on {place}, but {owners.get(gpu.id, 'no host')} has it"
        elif gpu.use == "training" and (flaw := _flaw_in_loan(gpu, place, leases, status)):
            yield f"{gpu.id} is lent, but {flaw}"
    if status.rankers != (serving := sum(gpu.use == "serving" for gpu in status.gpus)):
        yield f"{status.rankers} of {serving} rankers are ready"


def _flaw_in_loan(gpu: GpuStatus, host: str, leases: Collection[Lease], status: Status) -> str:
    if gpu.job is None or status.decision.code != "on_loan":
        return status.decision.reason
    # A training lease is named after its job.
    return "" if Lease(gpu.id, host, gpu.job) in leases else f"{gpu.job} has no lease with it"
