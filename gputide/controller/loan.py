"""One job's turn on lent GPUs: gather them, start a lease, run the job, end the lease."""

import asyncio
import contextlib
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gputide.controller.jobs import Job, JobQueue
from gputide.controller.mover import Mover
from gputide.controller.stalls import wait_for_stall
from gputide.controller.workspace import Workspaces
from gputide.errors import GputideError
from gputide.fabric.agent.client import AgentClient
from gputide.fabric.agent.messages import LeaseRequest, LeaseStatus
from gputide.fabric.errors import HostError

log = logging.getLogger(__name__)

LEASE = "train"
_JOIN_TIMEOUT_S = 180
# A host that is busy training may miss a call or two, which must not cost the job its work.
_AGENT_SILENCE_S = 20


@dataclass(frozen=True)
class TrainingHost:
    agent: AgentClient
    jobs: JobQueue
    workspaces: Workspaces
    clock: Callable[[], float]
    stall_s: float
    has_departures: Callable[[], bool]
    poll_s: float = 0.5


class Loan:
    def __init__(self, job: Job, movers: Sequence[Mover], host: TrainingHost) -> None:
        self.job = job
        self.movers = movers
        self.began_s = host.clock()
        # How long its lease took to start, and when its job was told to stop.
        self.lease_start_s: float | None = None
        self.told_at_s: float | None = None
        # Set if the loan, rather than its job, broke down.
        self.failure: str | None = None
        self._host = host
        self._kill_at_s = math.inf
        self._occasion = ""

    @property
    def stopping(self) -> bool:
        return self._kill_at_s < math.inf

    def stop(self, occasion: str, grace_s: float) -> None:
        """Asks the job to stop, and kills it if it has not within `grace_s`."""
        self._occasion = occasion
        self._kill_at_s = min(self._kill_at_s, self._host.clock() + grace_s)

    async def run(self) -> None:
        host = self._host
        preparing = asyncio.create_task(asyncio.to_thread(host.workspaces.prepare, self.job))
        try:
            if await self._set_up(preparing):
                await self._run_job()
        except HostError as error:
            self.failure = str(error)
            host.jobs.broke_down(self.job.id, self.failure)
        except GputideError as error:
            host.jobs.finish(self.job.id, "failed", f"failed: {error}")
        except Exception as error:  # One job must not bring the controller down at every start.
            log.exception("%s failed unexpectedly", self.job.id)
            host.jobs.finish(self.job.id, "failed", f"failed: {error!r}; see logs/controller.log")
        # Should this fail, the moves home try again, and detach nothing until it has worked.
        with contextlib.suppress(HostError):
            await host.agent.end_lease(LEASE)
        # A recall does not wait for the job's folder, which may still be being filled.
        preparing.add_done_callback(self._tidy_if_finished)

    def _tidy_if_finished(self, _: object) -> None:
        if self._host.jobs.get(self.job.id).finished:
            self._host.workspaces.tidy(self.job)

    async def _set_up(self, preparing: asyncio.Task[None]) -> bool:
        """False if the loan was called off first."""
        host = self._host
        while True:
            if preparing.done():
                preparing.result()  # If it failed, the job need not wait for the moves.
                arrived = all(mover.use == "training" for mover in self.movers)
                if arrived and not host.has_departures():
                    break
            elif host.clock() - self.began_s > host.stall_s:
                raise GputideError(f"its folder was not ready after {host.stall_s:g} s")
            # A GPU that could not be moved turns round. The policy decides what the rest do.
            if any(mover.goal != "training" for mover in self.movers) or not await self._wait():
                return False

        gpus = [mover.gpu.uuid for mover in self.movers]
        env = host.workspaces.environment(self.job, len(gpus))
        # One that an earlier loan failed to end would pass off its job's exit code as this one's.
        asked_s = host.clock()
        await host.agent.end_lease(LEASE)
        await host.agent.start_lease(LEASE, LeaseRequest(purpose="training", gpus=gpus, env=env))
        give_up_at_s = host.clock() + _JOIN_TIMEOUT_S
        while (await self._lease()).state != "ready":
            if host.clock() > give_up_at_s:
                raise HostError(f"the training lease did not join Ray in {_JOIN_TIMEOUT_S} s")
            if not await self._wait():
                return False
        self.lease_start_s = host.clock() - asked_s
        return not self.stopping

    async def _run_job(self) -> None:
        host, job = self._host, self.job
        host.jobs.start(job.id, len(self.movers))
        await host.agent.start_job(LEASE, host.workspaces.launch(job))
        gpus = [mover.gpu.uuid for mover in self.movers]
        stalled = asyncio.create_task(
            wait_for_stall(
                lambda: host.workspaces.traces_of_work(job), host.agent, gpus, host.stall_s
            )
        )
        try:
            await self._follow_job(stalled)
        finally:
            stalled.cancel()

    async def _follow_job(self, stalled: asyncio.Task[str]) -> None:
        host, job = self._host, self.job
        while (code := (lease := await self._lease()).job_exit_code) is None:
            if host.clock() >= self._kill_at_s:
                host.jobs.requeue(
                    job.id, f"it did not stop in time for {self._occasion}, and was killed"
                )
                return
            if stalled.done():
                raise GputideError(f"it stalled: {stalled.result()}; see policy.job_stall_s")
            if self.stopping and self.told_at_s is None:
                await host.agent.ask_job_to_stop(LEASE)
                self.told_at_s = host.clock()
            await asyncio.sleep(host.poll_s)

        if self.told_at_s is not None:
            host.jobs.requeue(job.id, f"it stopped for {self._occasion}")
        elif lease.job_told_to_stop:
            raise HostError("its host stopped it, as Ray's head had died")
        elif code != 0:
            reason = f"failed with exit code {code}; see `gputide jobs logs {job.id}`"
            host.jobs.finish(job.id, "failed", reason, exit_code=code)
        else:
            result = host.workspaces.result(job)
            reason = f"trained {result['version']}: {result['reason']}" if result else "succeeded"
            host.jobs.finish(job.id, "succeeded", reason, exit_code=code, result=result)

    async def _lease(self) -> LeaseStatus:
        host = self._host
        give_up_at_s = host.clock() + _AGENT_SILENCE_S
        while True:
            try:
                lease = await host.agent.live_lease(LEASE)
            except HostError:
                if host.clock() >= min(give_up_at_s, self._kill_at_s):
                    raise
                await asyncio.sleep(host.poll_s)
            else:
                if lease is None:
                    raise HostError(f"the training lease died; see logs/lease-{LEASE}.log")
                return lease

    async def _wait(self) -> bool:
        await asyncio.sleep(self._host.poll_s)
        return not self.stopping
