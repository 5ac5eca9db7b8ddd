"""A loan's training leases: one on each of its hosts, which together are one Ray cluster."""

import asyncio
import contextlib
from collections.abc import Awaitable, Iterable, Mapping
from typing import TypeVar

from gputide.base.errors import HostError
from gputide.controller.devices.steps import lease_details
from gputide.controller.ports import HostRuntime
from gputide.controller.silence import AGENT_SILENCE_S
from gputide.fabric.agent.messages import JobRequest, LeaseRequest, LeaseStatus, LeaseUsage
from gputide.fabric.errors import AgentSilentError

Reply = TypeVar("Reply")

# After this long, a silent host no longer keeps the other hosts' GPUs from going home.
_END_S = 10


class LeaseDiedError(HostError):
    """A host says that the job's lease is dead or gone."""


class Leases:
    """Calls a loan's hosts side by side. Each lease is named after the job."""

    def __init__(
        self, job_id: str, gpus: Mapping[str, list[str]], runtimes: Mapping[str, HostRuntime]
    ) -> None:
        """`gpus` is by host. The first has the cluster's head, and runs the job's command."""
        self.gpus = gpus
        self.head, *self.others = gpus
        self._name = job_id
        self._runtimes = {host: runtimes[host] for host in gpus}

    @property
    def uuids(self) -> list[str]:
        return [uuid for uuids in self.gpus.values() for uuid in uuids]

    async def start(self, requests: Mapping[str, LeaseRequest]) -> None:
        await _all(self._runtimes[h].start_lease(self._name, r) for h, r in requests.items())

    async def start_job(self, job: JobRequest) -> None:
        await self._runtimes[self.head].start_job(self._name, job)

    async def status(self, hosts: Iterable[str], within_s: float) -> dict[str, LeaseStatus]:
        """The leases on those hosts, the head's first. Raises LeaseDiedError if one is no more."""
        asked = list(hosts)
        replies = await asyncio.gather(
            *(self._on(host, within_s) for host in asked), return_exceptions=True
        )
        head = replies[0]
        # A job that has succeeded owes nothing to its leases, but a failure may.
        if isinstance(head, LeaseStatus) and head.job_exit_code == 0:
            return {self.head: head}
        return dict(zip(asked, _unless_failed(replies), strict=True))

    async def usage(self) -> LeaseUsage:
        """The readings of all its GPUs, with those of the head's host."""
        usages = await _all(runtime.usage(self._name) for runtime in self._runtimes.values())
        return usages[0].model_copy(update={"gpus": [gpu for u in usages for gpu in u.gpus]})

    async def ask_job_to_stop(self) -> None:
        """The head's host is told first, or a job that stopped would seem to have succeeded."""
        await self._runtimes[self.head].ask_job_to_stop(self._name)
        await _all(self._runtimes[host].ask_job_to_stop(self._name) for host in self.others)

    async def clear_the_way(self) -> None:
        """Ends what an earlier loan left behind, which has these GPUs or this job's exit code."""

        async def clear(host: str, runtime: HostRuntime) -> None:
            for name, lease in (await runtime.leases()).items():
                shares_gpus = not set(lease.gpus).isdisjoint(self.gpus[host])
                if lease.purpose == "training" and (shares_gpus or name == self._name):
                    await runtime.end_lease(name)

        await _all(clear(host, runtime) for host, runtime in self._runtimes.items())

    async def end(self) -> None:
        """Should this fail, the moves home try again, and detach nothing until it has worked."""
        with contextlib.suppress(HostError, TimeoutError):
            async with asyncio.timeout(_END_S):
                await _all(runtime.end_lease(self._name) for runtime in self._runtimes.values())

    async def _on(self, host: str, within_s: float) -> LeaseStatus:
        try:
            async with asyncio.timeout(min(within_s, AGENT_SILENCE_S)):
                lease = (await self._runtimes[host].leases()).get(self._name)
        except TimeoutError:
            raise AgentSilentError(f"the agent on {host} does not answer") from None
        if lease is None or (lease.state == "dead" and lease.job_exit_code != 0):
            raise LeaseDiedError(f"the training lease died{lease_details(lease, host)}")
        return lease


async def _all(calls: Iterable[Awaitable[Reply]]) -> list[Reply]:
    """Lets every call finish, and then raises the first failure."""
    return _unless_failed(await asyncio.gather(*calls, return_exceptions=True))


def _unless_failed(outcomes: Iterable[Reply | BaseException]) -> list[Reply]:
    replies = []
    for outcome in outcomes:
        if isinstance(outcome, BaseException):
            raise outcome
        replies.append(outcome)
    return replies
