"""Brings one GPU to where it is wanted, and keeps it there."""

import asyncio
import contextlib
import itertools
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass

from gputide.controller.journal import Journal
from gputide.controller.pool import PoolGpu
from gputide.controller.status import Use
from gputide.controller.steps import Move, Step, Steps
from gputide.fabric.agent.messages import Purpose
from gputide.fabric.errors import FabricError
from gputide.serving.errors import ServingError

log = logging.getLogger(__name__)

_FAILURES_TO_QUARANTINE = 3
WAITING = "wait for a turn"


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
        self.on_trial = False
        self.set_out_s = clock()
        # The seconds that each step of its latest trip has taken.
        self.took_s: dict[str, float] = {}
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
        return self.goal if self._arrived and not self.on_trial else "moving"

    @property
    def serving_host(self) -> str:
        return self._hosts["serving"]

    @property
    def barred(self) -> bool:
        return self._clock() < self._barred_until_s

    def begin_trial(self) -> None:
        """Serving does without the ranker, which stays warm."""
        self.on_trial = True
        self._steps.routing.remove(self.gpu.uuid)

    def send(self, goal: Purpose) -> None:
        """A move under way finishes its present step, and then turns round."""
        if self.on_trial and goal == "serving":
            self._steps.routing.add(self.gpu.uuid, self.serving_host)
        if self.on_trial or goal != self.goal:
            self.goal, self.on_trial = goal, False
            self._set_out()

    def serve_on(self, host: str) -> None:
        if host != self.serving_host:
            self._hosts["serving"] = host
            if self.goal == "serving":
                self.on_trial = False
                self._set_out()

    def resume_on(self, host: str) -> None:
        """Before `run`: where an earlier controller had it serve."""
        self._hosts["serving"] = self.host = host

    async def run(self) -> None:
        while True:
            self._redirected.clear()
            if not self._arrived:
                await self._attempt()
            elif await self._lost_its_lease():
                self._record("move", "lease_lost", "lost its lease; starting it again")
                self._set_out()
            else:
                await self._pause(self._timing.check_s)

    def _set_out(self) -> None:
        self._journal.record_placement(self.gpu.uuid, self.goal, self._hosts[self.goal], "plan")
        self._arrived, self.took_s, self.set_out_s = False, {}, self._clock()
        self._redirected.set()

    async def _lost_its_lease(self) -> bool:
        gone = self.use == "serving" and await self._steps.lease_is_gone(
            self.gpu, self.serving_host
        )
        return gone and self.use == "serving"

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
        for turn, steps in itertools.groupby(move.steps(), self._steps.turns.get):
            asked_s = self._clock()
            async with turn or contextlib.nullcontext():
                self._add_time(WAITING, asked_s)
                for step in steps:
                    if self._is_outdated(move):
                        return
                    await self._take(step, move)
        if self._is_outdated(move):
            return
        self._journal.record_placement(self.gpu.uuid, move.goal, move.target, None)
        ready = "serves" if move.goal == "serving" else "is ready to train"
        self._record("move", move.goal, f"{ready} on {move.target}")
        self.step, self.problem, self._failures, self._arrived = None, None, 0, True

    async def _take(self, step: Step, move: Move) -> None:
        self._journal.record_placement(self.gpu.uuid, move.goal, move.target, step)
        self.step, began_s = step, self._clock()
        try:
            await self._steps.take(step, move)
        finally:
            self._add_time(step, began_s)
        if step in (Step.DETACH, Step.ATTACH):
            self.host = move.target if step is Step.ATTACH else None

    def _is_outdated(self, move: Move) -> bool:
        return (move.goal, move.target) != (self.goal, self._hosts[self.goal])

    def _add_time(self, phase: str, since_s: float) -> None:
        self.took_s[str(phase)] = self.took_s.get(phase, 0.0) + self._clock() - since_s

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
