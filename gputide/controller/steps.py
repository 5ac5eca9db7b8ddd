"""The steps of a move. Each is safe to repeat, so a move can always start over from the truth."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass
from enum import StrEnum

from gputide.controller.pool import PoolGpu
from gputide.controller.routing import Routing
from gputide.fabric.agent.client import AgentClient
from gputide.fabric.agent.messages import LeaseRequest, Purpose
from gputide.fabric.drivers.base import ChassisDriver
from gputide.fabric.errors import HostError
from gputide.serving.errors import ServingError
from gputide.serving.ray_serve.scaler import RankerScaler

log = logging.getLogger(__name__)

_APPEAR_TIMEOUT_S = 60
_WARM_UP_TIMEOUT_S = 240


class Step(StrEnum):
    REACH_TARGET = "reach target"
    STOP_ROUTING = "stop routing"
    END_LEASE = "end lease"
    RELEASE = "release"
    DETACH = "detach"
    ATTACH = "attach"
    SEE_GPU = "see GPU"
    START_RANKER = "start ranker"


@dataclass(frozen=True)
class Move:
    gpu: PoolGpu
    goal: Purpose
    # Who has it now, by the chassis, and who should.
    source: str | None
    target: str

    @property
    def stays_serving(self) -> bool:
        return self.goal == "serving" and self.source == self.target

    def steps(self) -> list[Step]:
        # A host that does not answer could never release the GPU again. Going home needs no leave.
        homeward = self.goal == "serving" and self.target == self.gpu.home
        steps = [] if homeward or self.stays_serving else [Step.REACH_TARGET]
        steps += [] if self.stays_serving else [Step.STOP_ROUTING]
        if self.source is not None:
            steps += [Step.END_LEASE]
        if self.source not in (None, self.target):
            # Never a detach without a release that succeeded in the same move.
            steps += [Step.RELEASE, Step.DETACH]
        if self.source != self.target:
            steps += [Step.ATTACH]
        steps += [Step.SEE_GPU]
        return [*steps, Step.START_RANKER] if self.goal == "serving" else steps


def serving_lease(gpu: PoolGpu) -> str:
    return f"serve-{gpu.id}"


class Steps:
    def __init__(
        self,
        chassis: ChassisDriver,
        agents: Mapping[str, AgentClient],
        routing: Routing,
        scaler: RankerScaler,
        *,
        parallel_starts: int,
        poll_s: float = 0.5,
    ) -> None:
        self._chassis = chassis
        self._agents = agents
        self.routing = routing
        self._scaler = scaler
        # The chassis writes one change at a time. If each GPU's detach and attach share a turn,
        # the first is home after one move, and not after all the detaches.
        chassis_turn = asyncio.Semaphore(1)
        self.turns = {
            Step.DETACH: chassis_turn,
            Step.ATTACH: chassis_turn,
            Step.START_RANKER: asyncio.Semaphore(parallel_starts),
        }
        self._poll_s = poll_s
        self._actions: dict[Step, Callable[[Move], Awaitable[None]]] = {
            Step.REACH_TARGET: self._reach_target,
            Step.STOP_ROUTING: self._stop_routing,
            Step.END_LEASE: self._end_lease,
            Step.RELEASE: lambda move: self._source_agent(move).release(move.gpu.uuid),
            Step.DETACH: lambda move: chassis.detach(move.gpu.uuid),
            Step.ATTACH: lambda move: chassis.attach(move.gpu.uuid, move.target),
            Step.SEE_GPU: self._see_gpu,
            Step.START_RANKER: self._start_ranker,
        }

    async def owner(self, gpu: PoolGpu) -> str | None:
        return (await self._chassis.inventory()).gpu(gpu.uuid).host

    async def take(self, step: Step, move: Move) -> None:
        await self._actions[step](move)

    async def lease_is_gone(self, gpu: PoolGpu, host: str) -> bool:
        """An agent that does not answer proves nothing: its ranker may well be serving."""
        with contextlib.suppress(HostError):
            return await self._agents[host].live_lease(serving_lease(gpu)) is None
        return False

    async def _reach_target(self, move: Move) -> None:
        await self._agents[move.target].status()

    async def _stop_routing(self, move: Move) -> None:
        self.routing.remove(move.gpu.uuid)
        # A gateway that misses this falls back by itself, so it must not hold up a recall.
        with contextlib.suppress(ServingError):
            await self.routing.sync()

    async def _end_lease(self, move: Move) -> None:
        agent = self._source_agent(move)
        leases = [lease for lease in (await agent.leases()).values() if move.gpu.uuid in lease.gpus]
        if move.stays_serving:
            if any(lease.purpose == "serving" and lease.state != "dead" for lease in leases):
                return
            # Or the gateways would go on vouching for the ranker that is gone.
            await self._stop_routing(move)
        for lease in leases:
            if lease.purpose == "serving":
                await self._stop_ranker(move.gpu)
            await agent.end_lease(lease.name)

    async def _stop_ranker(self, gpu: PoolGpu) -> None:
        try:
            await self._scaler.scale(gpu.uuid, 0)
        except ServingError as error:  # Ending the lease stops it too, only less gently.
            log.warning("%s: %s", gpu.id, error)

    async def _see_gpu(self, move: Move) -> None:
        async with _within(_APPEAR_TIMEOUT_S, f"{move.target} does not see the GPU"):
            while move.gpu.uuid not in (await self._agents[move.target].status()).gpus:
                await asyncio.sleep(self._poll_s)

    async def _start_ranker(self, move: Move) -> None:
        gpu, agent, lease = move.gpu, self._agents[move.target], serving_lease(move.gpu)
        async with _within(_WARM_UP_TIMEOUT_S, "its ranker is not warm"):
            await agent.start_lease(lease, LeaseRequest(purpose="serving", gpus=[gpu.uuid]))
            await self._scaler.scale(gpu.uuid, 1)
            self.routing.add(gpu.uuid, move.target)
            while not self.routing.is_warm(gpu.uuid):
                if not await agent.live_lease(lease):
                    raise HostError(f"its Ray node died; see logs/lease-{lease}.log")
                await asyncio.sleep(self._poll_s)
            await agent.mark_warm(lease)

    def _source_agent(self, move: Move) -> AgentClient:
        if move.source is None or move.source not in self._agents:
            raise HostError(f"it is attached to {move.source}, which is not a host of this site")
        return self._agents[move.source]


@contextlib.asynccontextmanager
async def _within(seconds: float, failure: str) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise HostError(f"{failure} after {seconds:g} s") from None
