"""Gives up on the calls to a host that has gone silent, so that none waits out its own timeout."""

import asyncio
import dataclasses
import math
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar, TypeVarTuple

from gputide.controller.ports import HostDevices, HostRuntime, Ports
from gputide.fabric.agent.messages import (
    HostStatus,
    JobRequest,
    LeaseRequest,
    LeaseStatus,
    LeaseUsage,
)
from gputide.fabric.errors import AgentSilentError
from gputide.fabric.staging.copies import StagingReport, Wanted

Arguments = TypeVarTuple("Arguments")
Reply = TypeVar("Reply")

# A host that is busy training may miss a call or two, which must not cost a job its work.
AGENT_SILENCE_S = 20


class Silence:
    """How long one host has left the controller's polls unanswered, and the calls that wait."""

    def __init__(self, host: str, clock: Callable[[], float]) -> None:
        self._host = host
        self._clock = clock
        self._asked_at_s = math.inf
        self._calls: set[asyncio.Timeout] = set()

    @property
    def seconds(self) -> float:
        return max(0.0, self._clock() - self._asked_at_s)

    @property
    def is_lost(self) -> bool:
        return self.seconds >= AGENT_SILENCE_S

    def asked(self) -> None:
        if self._asked_at_s == math.inf:
            self._since(self._clock())

    def answered(self) -> None:
        self._since(math.inf)

    async def call(
        self, method: Callable[[*Arguments], Awaitable[Reply]], *arguments: *Arguments
    ) -> Reply:
        """Raises AgentSilentError as soon as the host is lost."""
        if not self.is_lost:
            limit = asyncio.timeout_at(self._deadline())
            try:
                async with limit:
                    self._calls.add(limit)
                    return await method(*arguments)
            except TimeoutError:
                if not limit.expired():
                    raise
            finally:
                self._calls.discard(limit)
        raise AgentSilentError(f"the agent on {self._host} does not answer")

    def _since(self, asked_at_s: float) -> None:
        self._asked_at_s = asked_at_s
        for limit in self._calls:
            if not limit.expired():
                limit.reschedule(self._deadline())

    def _deadline(self) -> float | None:
        if self._asked_at_s == math.inf:
            return None
        return asyncio.get_running_loop().time() + AGENT_SILENCE_S - self.seconds


class _ImpatientHost:
    """One host's two ports, each of whose calls goes through its `Silence`."""

    def __init__(self, devices: HostDevices, runtime: HostRuntime, silence: Silence) -> None:
        self._devices = devices
        self._runtime = runtime
        self._call = silence.call

    async def claim(self) -> None:
        await self._call(self._devices.claim)

    async def status(self) -> HostStatus:
        return await self._call(self._devices.status)

    async def admit(self, gpu: str) -> None:
        await self._call(self._devices.admit, gpu)

    async def release(self, gpu: str) -> None:
        await self._call(self._devices.release, gpu)

    async def leases(self) -> dict[str, LeaseStatus]:
        return await self._call(self._runtime.leases)

    async def start_lease(self, name: str, request: LeaseRequest) -> None:
        await self._call(self._runtime.start_lease, name, request)

    async def end_lease(self, name: str) -> None:
        await self._call(self._runtime.end_lease, name)

    async def mark_warm(self, name: str) -> None:
        await self._call(self._runtime.mark_warm, name)

    async def stage(self, wanted: Wanted) -> StagingReport:
        return await self._call(self._runtime.stage, wanted)

    async def start_job(self, name: str, job: JobRequest) -> None:
        await self._call(self._runtime.start_job, name, job)

    async def ask_job_to_stop(self, name: str) -> None:
        await self._call(self._runtime.ask_job_to_stop, name)

    async def usage(self, name: str) -> LeaseUsage:
        return await self._call(self._runtime.usage, name)


def impatient(ports: Ports, silences: Mapping[str, Silence]) -> Ports:
    """The same ports, but that a call to a host fails once that host is lost."""
    hosts = {
        name: _ImpatientHost(devices, ports.runtime.hosts[name], silences[name])
        for name, devices in ports.devices.items()
    }
    return Ports(ports.fabric, hosts, dataclasses.replace(ports.runtime, hosts=hosts))
