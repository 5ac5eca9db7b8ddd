"""Brings one GPU to where it is wanted, and keeps it there."""

import asyncio
import contextlib
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass

from gputide.controller.journal import Journal
from gputide.controller.pool import PoolGpu
from gputide.controller.snapshot import Use
from gputide.controller.steps import Move, Step, Steps
from gputide.fabric.agent.messages import Purpose
from gputide.fabric.errors import FabricError
from gputide.serving.errors import ServingError

log = logging.getLogger(__name__)

_FAILURES_TO_QUARANTINE = 3


@dataclass(frozen=True)
class MoverTiming:
    check_s: float = 2
    retry_s: float = 2
    quarantine_retry_s: float = 30
    # A GPU that serves well but cannot leave its host would otherwise break every loan.
    barred_s: float = 600


class Mover:
    """Starts by bringing its GPU home, whatever an earlier controller left half done."""

    def __init__(
        self,
        gpu: PoolGpu,
        training_host: str,
        steps: Steps,
        journal: Journal,
        timing: MoverTiming,
        clock: Callable[[], float],
    ) -> None:
        self.gpu = gpu
        self.goal: Purpose = "serving"
        self.step: Step | None = None
        # The owner as of this mover's last look at the chassis, or its last write.
        self.host: str | None = gpu.home
        self.problem: str | None = None
        self._hosts = {"serving": gpu.home, "training": training_host}
        self._steps = steps
        self._journal = journal
        self._timing = timing
        self._clock = clock
        self._barred_until_s = -math.inf
        self._arrived = False
        self._failures = 0
        self._redirected = asyncio.Event()

    @property
    def use(self) -> Use:
        if self._failures >= _FAILURES_TO_QUARANTINE:
            return "quarantined"
        return self.goal if self._arrived else "moving"

    @property
    def barred(self) -> bool:
        return self._clock() < self._barred_until_s

    def send(self, goal: Purpose) -> None:
        """A move under way finishes its present step, and then turns round."""
        if goal != self.goal:
            self._journal.record_placement(self.gpu.uuid, goal, "plan")
            self.goal = goal
            self._arrived = False
            self._redirected.set()

    async def run(self) -> None:
        while True:
            self._redirected.clear()
            if not self._arrived:
                await self._attempt()
            elif self.goal == "serving" and await self._steps.lease_is_gone(self.gpu):
                self._record("move", "lease_lost", "lost its lease; starting it again")
                self._arrived = False
            else:
                await self._pause(self._timing.check_s)

    async def _attempt(self) -> None:
        try:
            await self._move()
        except (FabricError, ServingError) as error:
            self._count_failure(f"{self.step or 'reading the chassis'} failed: {error}")
            quarantined = self.use == "quarantined"
            await self._pause(
                self._timing.quarantine_retry_s if quarantined else self._timing.retry_s
            )

    async def _move(self) -> None:
        self.step = None
        self.host = await self._steps.owner(self.gpu)
        move = Move(self.gpu, self.goal, self.host, self._hosts[self.goal])
        for step in move.steps():
            self._journal.record_placement(self.gpu.uuid, move.goal, step)
            self.step = step
            await self._steps.take(step, move)
            if step in (Step.DETACH, Step.ATTACH):
                self.host = move.target if step is Step.ATTACH else None
            if self.goal != move.goal:
                return
        self._journal.record_placement(self.gpu.uuid, move.goal, None)
        ready = "serves" if move.goal == "serving" else "is ready to train"
        self._record("move", move.goal, f"{ready} on {move.target}")
        self.step, self.problem, self._failures, self._arrived = None, None, 0, True

    def _count_failure(self, problem: str) -> None:
        log.warning("%s: %s", self.gpu.id, problem)
        self.problem = problem
        self._failures += 1
        if self._failures == _FAILURES_TO_QUARANTINE:
            self._quarantine(problem)

    def _quarantine(self, problem: str) -> None:
        timing = self._timing
        until = f"until it serves again, which is tried every {timing.quarantine_retry_s:g} s"
        if self.goal == "training":
            self._barred_until_s = self._clock() + timing.barred_s
            until = f"for {timing.barred_s:g} s, nor {until}"
        self._record("quarantine", "move_failed", f"is not lent {until}; {problem}")
        self.send("serving")

    async def _pause(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._redirected.wait(), seconds)

    def _record(self, action: str, code: str, what: str) -> None:
        self._journal.record(action, code, f"{self.gpu.id} {what}")
