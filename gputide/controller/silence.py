"""Gives up on the calls to a host that has gone silent, so that none waits out its own timeout."""

import asyncio
import dataclasses
import math
from collections.abc import Awaitable, Callable
from typing import Any, cast

from gputide.controller.ports import HostDevices, HostRuntime, Ports
from gputide.fabric.errors import AgentSilentError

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

    async def call(self, method: Callable[..., Awaitable[Any]], *arguments: Any) -> Any:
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


class _Impatient:
    """A host's port, each of whose calls goes through its `Silence`."""

    def __init__(self, port: object, silence: Silence) -> None:
        self._port = port
        self._silence = silence

    def __getattr__(self, name: str) -> Callable[..., Awaitable[Any]]:
        return lambda *arguments: self._silence.call(getattr(self._port, name), *arguments)


def impatient(ports: Ports, silences: dict[str, Silence]) -> Ports:
    """The same ports, but that a call to a host fails once that host is lost."""
    devices = {h: cast(HostDevices, _Impatient(p, silences[h])) for h, p in ports.devices.items()}
    runtimes = {
        h: cast(HostRuntime, _Impatient(p, silences[h])) for h, p in ports.runtime.hosts.items()
    }
    return Ports(ports.fabric, devices, dataclasses.replace(ports.runtime, hosts=runtimes))
