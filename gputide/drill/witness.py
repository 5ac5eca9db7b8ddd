"""Looks at a site as an outsider can: through its APIs, the hosts' buses and the store."""

import asyncio
from collections import Counter
from collections.abc import Mapping

import aiohttp

from gputide.controller.status import Status
from gputide.errors import GputideError
from gputide.models.events.store import open_store
from gputide.site.client import AdminClient
from gputide.site.plan import SitePlan


class Witness:
    def __init__(self, plan: SitePlan, http: aiohttp.ClientSession) -> None:
        self.admin = AdminClient.connect(plan.admin_url, plan.state.admin_token.read_text())
        self._plan = plan
        self._http = http

    async def status(self) -> Status | None:
        try:
            return await asyncio.to_thread(self.admin.status)
        except GputideError:
            return None

    async def owners(self) -> dict[str, str]:
        names = {gpu.uuid: gpu.id for gpu in self._plan.pool.gpus}
        owners: dict[str, str] = {}
        for host in self._plan.hosts:
            async with self._http.get(self._sim(f"hosts/{host.name}/gpus")) as reply:
                owners |= {names[uuid]: host.name for uuid in await reply.json()}
        return owners

    async def violations(self) -> list[str]:
        async with self._http.get(self._sim("violations")) as reply:
            return [", ".join(map(str, each.values())) for each in await reply.json()]

    async def set_chassis_faults(self, faults: Mapping[str, object]) -> None:
        async with self._http.patch(self._sim("faults"), json=faults) as reply:
            reply.raise_for_status()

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

    def _sim(self, path: str) -> str:
        return f"{self._plan.chassis_url}/sim/{path}"
