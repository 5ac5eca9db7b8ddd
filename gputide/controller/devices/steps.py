"""The steps of a move. Each is safe to repeat, so a move can restart from wherever the GPU is."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import TypeVar

from gputide.base.errors import HostError
from gputide.config.plan import PoolGpu
from gputide.controller.cluster import ClusterState
from gputide.controller.ports import Ports
from gputide.controller.routing import Routing
from gputide.fabric.agent.messages import LeaseRequest, LeaseStatus, Purpose
from gputide.fabric.errors import AgentSilentError, ChassisError, HeldByJobsError
from gputide.serving.errors import ServingError

log = logging.getLogger(__name__)

_DEPARTURES_TIMEOUT_S = 60
_WARM_UP_TIMEOUT_S = 240

Port = TypeVar("Port")


class Step(StrEnum):
    REACH_TARGET = "reach target"
    STOP_ROUTING = "stop routing"
    END_LEASE = "end lease"
    RELEASE = "release"
    DETACH = "detach"
    ATTACH = "attach"
    ADMIT = "see GPU"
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
        # A GPU goes only to a host that answers, or else home. A silent one could not release it.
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
        steps += [Step.ADMIT]
        return [*steps, Step.START_RANKER] if self.goal == "serving" else steps


def serving_lease(gpu: PoolGpu) -> str:
    return f"serve-{gpu.id}"


def lease_details(lease: LeaseStatus | None, host: str) -> str:
    """The end of a sentence about a lease's trouble: its cause and its log, as far as known."""
    if not lease:
        return f"; see the agent's log on {host}"
    cause = f": {lease.problem}" if lease.problem else ""
    return f"{cause}; see {lease.log} on {host}" if lease.log else cause


class Steps:
    def __init__(
        self,
        ports: Ports,
        routing: Routing,
        cluster: ClusterState,
        stop_jobs: Callable[[Sequence[str], PoolGpu], Awaitable[None]],
        poll_s: float = 0.5,
    ) -> None:
        """`stop_jobs` returns once those jobs, which have that GPU open, have stopped."""
        self._stop_jobs = stop_jobs
        self._chassis = ports.fabric
        self._devices = ports.devices
        self._runtimes = ports.runtime.hosts
        self._rankers = ports.runtime.rankers
        self.routing = routing
        self.cluster = cluster
        # Moves whose source has yet to release the GPU.
        self._departing: set[Move] = set()
        # The chassis writes one change at a time. If each GPU's detach and attach share a turn,
        # the first is home after one move, and not after all the detaches.
        chassis_turn = asyncio.Semaphore(getattr(ports.fabric, "moves_at_once", 1))
        self.turns = {
            Step.DETACH: chassis_turn,
            Step.ATTACH: chassis_turn,
            Step.START_RANKER: asyncio.Semaphore(ports.runtime.parallel_starts),
        }
        self._poll_s = poll_s
        self._actions: dict[Step, Callable[[Move], Awaitable[None]]] = {
            Step.REACH_TARGET: self._reach_target,
            Step.STOP_ROUTING: self._stop_routing,
            Step.END_LEASE: self._end_lease,
            Step.RELEASE: self._release,
            Step.DETACH: self._detach,
            Step.ATTACH: self._attach,
            Step.ADMIT: lambda move: _on(move.target, self._devices).admit(move.gpu.uuid),
            Step.START_RANKER: self._start_ranker,
        }

    async def owner(self, gpu: PoolGpu) -> str | None:
        found = (await self._chassis.inventory()).gpu(gpu.in_chassis)
        if found.problem:
            raise ChassisError(found.problem)
        return found.host

    async def identify(self, gpu: PoolGpu, host: str) -> None:
        """Checks that the host knows this UUID, since it would release an unknown one at once."""
        await _on(host, self._devices).admit(gpu.uuid)

    async def let_settle(self, gpu: PoolGpu, write: Step, within_s: float) -> None:
        """Waits for an unfinished chassis write, so that no ranker starts on a GPU that leaves."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(within_s):
                while (await self.owner(gpu) is None) != (write is Step.DETACH):
                    await asyncio.sleep(2 * self._poll_s)

    async def take(self, step: Step, move: Move) -> None:
        await self._actions[step](move)

    @contextlib.contextmanager
    def under_way(self, move: Move) -> Iterator[None]:
        if Step.RELEASE in move.steps():
            self._departing.add(move)
        try:
            yield
        finally:
            self._departing.discard(move)

    def has_departures(self, host: str) -> bool:
        """Whether a GPU waits to leave the host. A lease that starts meanwhile may open it."""
        return any(move.source == host for move in self._departing)

    async def abandon(self, gpu: PoolGpu, host: str) -> None:
        """Ends whatever lease the GPU has on that host, if the host answers."""
        move = Move(gpu, "training", source=host, target=host)
        await self._stop_routing(move)
        with contextlib.suppress(HostError):
            await self._end_lease(move)

    async def lease_is_gone(self, gpu: PoolGpu, host: str) -> bool:
        """Whether its serving lease has died. False if the host is silent: it may well serve."""
        with contextlib.suppress(HostError):
            lease = (await _on(host, self._runtimes).leases()).get(serving_lease(gpu))
            return lease is None or lease.state == "dead"
        return False

    def cuda_error(self, gpu: PoolGpu) -> str | None:
        """The error that has killed its ranker's CUDA context, if a gateway has met one."""
        reports = (state.dead_rankers for state in self.routing.heard.values() if state)
        return next((dead[gpu.uuid] for dead in reports if gpu.uuid in dead), None)

    async def _reach_target(self, move: Move) -> None:
        await _on(move.target, self._devices).status()

    async def _stop_routing(self, move: Move) -> None:
        self.routing.remove(move.gpu.uuid)
        await self.routing.sync()

    async def _end_lease(self, move: Move) -> None:
        runtime = _on(move.source, self._runtimes)
        leases = [
            lease for lease in (await runtime.leases()).values() if move.gpu.uuid in lease.gpus
        ]
        if move.stays_serving:
            if any(lease.purpose == "serving" and lease.state != "dead" for lease in leases):
                return
            # The ranker is gone, and the gateways would otherwise go on reporting it as warm.
            await self._stop_routing(move)
        for lease in leases:
            if lease.purpose == "serving":
                await self._stop_ranker(move.gpu)
            await runtime.end_lease(lease.name)

    async def _stop_ranker(self, gpu: PoolGpu) -> None:
        try:
            await self._rankers.scale(gpu.uuid, 0)
        except ServingError as error:  # Ending the lease stops it too, only less gently.
            log.warning("%s: %s", gpu.id, error)

    async def _release(self, move: Move) -> None:
        devices = _on(move.source, self._devices)
        try:
            await devices.release(move.gpu.uuid)
        except HeldByJobsError as held:
            await self._stop_jobs(held.leases, move.gpu)
            for name in held.leases:  # One may have outlived its loan.
                await _on(move.source, self._runtimes).end_lease(name)
            await devices.release(move.gpu.uuid)
        self._departing.discard(move)

    async def _detach(self, move: Move) -> None:
        # While it waited for the chassis, the host may have restarted or found another controller.
        await self._release(move)
        await self._chassis.detach(move.gpu.in_chassis)

    async def _attach(self, move: Move) -> None:
        # The chassis obeys any controller, so first check that the host still obeys this one.
        # If it is silent, attach all the same, so that the GPU gets home.
        with contextlib.suppress(AgentSilentError):
            await _on(move.target, self._devices).claim()
        await self._chassis.attach(move.gpu.in_chassis, move.target)

    async def _start_ranker(self, move: Move) -> None:
        gpu, runtime, lease = move.gpu, _on(move.target, self._runtimes), serving_lease(move.gpu)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_DEPARTURES_TIMEOUT_S):
                while self.has_departures(move.target):
                    await asyncio.sleep(self._poll_s)
        await self._rankers.scale(gpu.uuid, 1)  # First, as it fails at once if Ray is down.
        await runtime.start_lease(lease, LeaseRequest(purpose="serving", gpus=[gpu.uuid]))
        self.routing.add(gpu.uuid, move.target)
        status = None
        try:
            async with asyncio.timeout(_WARM_UP_TIMEOUT_S):
                while gpu.uuid not in self.routing.warm:
                    status = (await runtime.leases()).get(lease)
                    if not status or status.state == "dead":
                        raise HostError(f"its Ray node died{lease_details(status, move.target)}")
                    await asyncio.sleep(self._poll_s)
        except TimeoutError:
            await self.abandon(gpu, move.target)  # So that the next try gets fresh processes.
            joined = status and status.state == "ready"
            what = "its ranker is not warm" if joined else "its Ray node has not joined"
            details = lease_details(status, move.target)
            raise HostError(f"{what} after {_WARM_UP_TIMEOUT_S} s{details}") from None
        await runtime.mark_warm(lease)


def _on(host: str | None, ports: Mapping[str, Port]) -> Port:
    if host is None or host not in ports:
        raise HostError(f"{host} is not a host of this site, so it cannot release or use a GPU")
    return ports[host]
