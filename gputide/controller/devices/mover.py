"""Brings one GPU to where it is wanted, keeps it there, and quarantines it if that fails."""

import asyncio
import contextlib
import itertools
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from gputide.api.status import Use
from gputide.base.errors import FabricError
from gputide.config.plan import PoolGpu
from gputide.controller.devices.states import FOR_TRAINING, USES, Trigger, after
from gputide.controller.devices.steps import Move, Step, Steps
from gputide.controller.journal.entries import Journal, Placement, utc_now
from gputide.controller.journal.events import (
    GpuArrived,
    GpuQuarantined,
    Notice,
)
from gputide.fabric.agent.messages import Purpose
from gputide.fabric.errors import AgentSilentError, ChassisError
from gputide.lending.snapshot import GpuState
from gputide.serving.errors import RayDownError, ServingError

_FAILURES_TO_QUARANTINE = 3

log = logging.getLogger(__name__)

WAITING = "wait for a turn"
_HELD = "held"


class MovedByHandError(FabricError):
    """A GPU was moved outside gputide. It is left alone until an operator asks for it."""

    def __init__(self, expected: str, found: str | None) -> None:
        where = f"on {found}" if found else "detached"
        super().__init__(f"it was left on {expected}, but is {where}: it was moved by hand")


@dataclass
class GpuHealth:
    """A GPU's run of failures."""

    gpu: PoolGpu
    clock: Callable[[], float]
    problem: str | None = None
    _cause: Exception | None = None
    _failures: int = 0
    _barred_until_s: float = -math.inf

    @property
    def quarantined(self) -> bool:
        return self._failures >= _FAILURES_TO_QUARANTINE

    @property
    def by_hand(self) -> bool:
        return isinstance(self._cause, MovedByHandError)

    @property
    def barred(self) -> bool:
        return self.clock() < self._barred_until_s

    @property
    def way_back(self) -> str | None:
        if not self.quarantined:
            return None
        bring_home = f"`gputide gpus move {self.gpu.id} {self.gpu.home}`"
        if self.by_hand:
            return (
                f"{bring_home}; if a host outside the site has it, first release it there and "
                f"run `gputide fabric detach {self.gpu.uuid}`"
            )
        mend = "remove that cause"
        if isinstance(self._cause, AgentSilentError):
            mend = "bring that host or its agent back"
        elif isinstance(self._cause, ChassisError):
            mend = "check the chassis with `gputide fabric list`"
        return f"{mend}; the GPU then returns by itself, or at once with {bring_home}"

    def add(self, problem: str, cause: Exception) -> bool:
        """Counts a failure. Returns whether it begins a quarantine, or shows a move by hand."""
        before = self.quarantined, self.by_hand
        self.problem, self._cause = problem, cause
        self._failures += _FAILURES_TO_QUARANTINE if self.by_hand else 1
        return self.quarantined and (not before[0] or self.by_hand > before[1])

    def try_once_more(self) -> None:
        """Lifts the quarantine, until the GPU fails one more time."""
        self._failures = min(self._failures, _FAILURES_TO_QUARANTINE - 1)

    def bar(self, seconds: float) -> None:
        self._barred_until_s = self.clock() + seconds

    def clear(self) -> None:
        self.problem, self._cause, self._failures = None, None, 0


@dataclass(frozen=True)
class MoverTiming:
    check_s: float = 2
    retry_s: float = 2
    quarantine_retry_s: float = 30
    # How long a GPU is not lent after it failed to leave, or it would break every loan.
    barred_s: float = 600
    # How long an unanswered chassis write may still take effect. The slowest known took 18 s.
    settle_s: float = 30


class Mover:
    """One GPU's state and moves. It first brings the GPU home, finishing any half-done move."""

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
        self.state: GpuState = "returning"
        self.step: Step | None = None
        # The host that has the GPU, as of the last read of the chassis or the last write to it.
        self.host: str | None = gpu.home
        self.health = GpuHealth(gpu, clock)
        self.set_out_s = clock()
        # The seconds that each step of its latest trip has taken.
        self.took_s: dict[str, float] = {}
        self._hosts = {"serving": gpu.home, "training": training_host}
        self._steps = steps
        self._journal = journal
        self._timing = timing
        self._clock = clock
        self._arrived_s: float | None = None
        # The host on which the GPU was left, to notice a move by hand. None while it is moving.
        self._left_on: str | None = None
        # A chassis write that failed or whose sender died, and until when it may yet take effect.
        self._unsettled: tuple[Step, float] | None = None
        self._has_arrived = False
        self._seen_mark = f"seen {gpu.uuid} {gpu.in_chassis}"
        self._redirected = asyncio.Event()

    @property
    def goal(self) -> Purpose:
        return "training" if self.state in FOR_TRAINING else "serving"

    @property
    def use(self) -> Use:
        """A GPU can be recalled before it has reached the training host."""
        return (
            "moving" if self.state == "recalled" and self._arrived_s is None else USES[self.state]
        )

    @property
    def moving_s(self) -> float | None:
        """How long its move has been under way, if one is."""
        is_moving = self.use == "moving" and self.state != "trial"
        return self._clock() - self.set_out_s if is_moving else None

    @property
    def was_seen(self) -> bool:
        """Whether a host of this site has ever confirmed the GPU."""
        return bool(self._journal.mark(self._seen_mark))

    @property
    def serving_host(self) -> str:
        return self._hosts["serving"]

    @property
    def bound_for(self) -> str:
        """The host on which it is to reach its goal."""
        return self._hosts[self.goal]

    def begin_trial(self) -> None:
        """Takes its ranker out of the routes, and leaves it warm."""
        if self._apply("try"):
            self._steps.routing.remove(self.gpu.uuid)

    def send(self, goal: Purpose) -> None:
        """Sets its goal and wakes `run`. A move under way turns round after its present step."""
        if self.state == "trial" and goal == "serving":
            self._steps.routing.add(self.gpu.uuid, self.serving_host)
        if self._apply("lend" if goal == "training" else "send home"):
            self._set_out()

    def recall(self) -> None:
        """Marks it as recalled. It stays until its job has let go, and it is sent home."""
        self._apply("recall")

    def serve_on(self, host: str) -> None:
        """Changes the host on which it serves. A GPU in quarantine is tried again at once."""
        if was_quarantined := self.state == "quarantined":
            self._left_on = None
            self.health.try_once_more()
        if host != self.serving_host or was_quarantined:
            self._hosts["serving"] = host
            if self.goal == "serving":
                self._apply("move")
                self._set_out()

    def wake(self) -> None:
        """Has it look again now, and not after its pause."""
        self._redirected.set()

    def resume(self, last: Placement | None, placed_on: str | None) -> None:
        """Starts from its last journalled step, and from the host that an operator chose."""
        serves_on = last.host if last and (last.goal, last.step) == ("serving", None) else None
        self._hosts["serving"] = self.host = placed_on or serves_on or self.gpu.home
        self._left_on = last.host if last and last.step in (None, _HELD) else None
        if last and last.step in (Step.DETACH, Step.ATTACH):
            self._unsettled = Step(last.step), self._clock() + self._timing.settle_s
        if serves_on:
            self._steps.routing.add(self.gpu.uuid, serves_on)

    def stay_lent(self) -> None:
        """Keeps it on the training host, for a job that has outlived the earlier controller."""
        self.state, self.host, self._arrived_s = "lent", self._hosts["training"], self._clock()

    async def run(self) -> None:
        while True:
            self._redirected.clear()
            if self._arrived_s is None:
                await self._try_move()
            elif displacement := await self._displacement(self._arrived_s):
                self._notice("move", *displacement)
                self._apply("displace")
                self._arrived_s, self.took_s, self.set_out_s = None, {}, self._clock()
            else:
                await self._pause(self._timing.check_s)

    def _apply(self, trigger: Trigger) -> bool:
        """Returns whether the state changed."""
        before, self.state = self.state, after(self.state, trigger)
        return self.state != before

    def _set_out(self) -> None:
        self._place(self.goal, self.bound_for, "plan")
        self._arrived_s, self.took_s, self.set_out_s = None, {}, self._clock()
        self._redirected.set()

    async def _displacement(self, since_s: float) -> tuple[str, str] | None:
        gpu, host, cluster = self.gpu, self.bound_for, self._steps.cluster
        if cluster.has_left(gpu.in_chassis, host, since_s):
            return "owner_mismatch", f"is no longer on {host}, says the chassis"
        if cluster.is_lost(gpu.uuid, host, since_s):
            if self.goal == "serving":  # Its CUDA context is dead, and would keep the device.
                await self._steps.abandon(gpu, host)
            return "gpu_lost", f"is no longer seen by {host}"
        if self.use == "serving" and (error := self._steps.cuda_error(gpu)):
            self.health.problem = f"its ranker met a fatal CUDA error ({error}), and is replaced"
            await self._steps.abandon(gpu, host)
            return "cuda_error", f"met a fatal CUDA error ({error}); replacing its ranker"
        gone = self.use == "serving" and await self._steps.lease_is_gone(gpu, host)
        if gone and self.use == "serving":
            return "lease_lost", "lost its lease; starting it again"
        return None

    async def _try_move(self) -> None:
        try:
            await self._move()
            return
        except RayDownError as error:  # No fault of this GPU's.
            self.health.problem = f"waiting for Ray: {error}"
        except MovedByHandError as error:
            self._hold(error)
        except (FabricError, ServingError) as error:
            self._count_failure(f"{self.step or 'reading the chassis'} failed: {error}", error)
        timing = self._timing
        await self._pause(
            timing.quarantine_retry_s if self.state == "quarantined" else timing.retry_s
        )

    async def _move(self) -> None:
        self.step = None
        await self._locate()
        move = Move(self.gpu, self.goal, self.host, self.bound_for)
        if move.source not in (None, move.target) and not self.was_seen:
            await self._steps.identify(self.gpu, str(move.source))
            self._journal.set_mark(self._seen_mark, utc_now())
        self._left_on = self.host if move.source == move.target else None
        with self._steps.under_way(move):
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
        self._place(move.goal, move.target, None)
        self._journal.record(GpuArrived(gpu=self.gpu.id, purpose=move.goal, host=move.target))
        self._apply("arrive")
        self.step, self._arrived_s, self._left_on = None, self._clock(), move.target
        self.health.clear()
        if not self._has_arrived:
            self._journal.set_mark(self._seen_mark, utc_now())
        self._has_arrived = True

    async def _locate(self) -> None:
        if self._unsettled:
            write, until_s = self._unsettled
            await self._steps.let_settle(self.gpu, write, until_s - self._clock())
            self._unsettled = None
        try:
            self.host = await self._steps.owner(self.gpu)
        except ChassisError:
            # One that stays needs no chassis: that its host sees it is proof enough.
            if self._left_on != self.bound_for or self.health.by_hand:
                raise
            self.host = self._left_on
        put_back = self.host == self.gpu.home and (self.health.by_hand or not self._has_arrived)
        if (left_on := self._left_on) and self.host != left_on and not put_back:
            await self._steps.abandon(self.gpu, left_on)
            raise MovedByHandError(left_on, self.host)

    async def _take(self, step: Step, move: Move) -> None:
        self._place(move.goal, move.target, step)
        self.step, began_s = step, self._clock()
        try:
            await self._steps.take(step, move)
        except ChassisError:
            self._unsettled = step, self._clock() + self._timing.settle_s
            raise
        finally:
            self._add_time(step, began_s)
        if step in (Step.DETACH, Step.ATTACH):
            self.host = move.target if step is Step.ATTACH else None

    def _is_outdated(self, move: Move) -> bool:
        return (move.goal, move.target) != (self.goal, self.bound_for)

    def _add_time(self, phase: str, since_s: float) -> None:
        self.took_s[str(phase)] = self.took_s.get(phase, 0.0) + self._clock() - since_s

    def _hold(self, error: MovedByHandError) -> None:
        """Leaves a GPU that was moved by hand where it is."""
        self._apply("fail")
        if self._left_on:  # Unless an operator has just asked for it back.
            self._place(self.goal, self._left_on, _HELD)
        if self.health.add(str(error), error):
            way_back = f"The way back: {self.health.way_back}"
            self._quarantined("moved_by_hand", f"is left alone: {error}. {way_back}")

    def _count_failure(self, problem: str, cause: Exception) -> None:
        log.warning("%s: %s", self.gpu.id, problem)
        if self.step is Step.START_RANKER and problem != self.health.problem:
            self._notice("start", "start_failed", f"did not start: {cause}")
        if not self.health.add(problem, cause):
            return
        timing = self._timing
        until = f"until it serves again, which is tried every {timing.quarantine_retry_s:g} s"
        # A silent host gets no loan anyway, and is fit for one as soon as it is back.
        if self.goal == "training" and not isinstance(cause, AgentSilentError):
            self.health.bar(timing.barred_s)
            until = f"for {timing.barred_s:g} s, nor {until}"
        self._quarantined("move_failed", f"is not lent {until}; {problem}")
        self.send("serving")
        self._apply("fail")

    async def _pause(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._redirected.wait(), seconds)

    def _place(self, goal: Purpose, host: str, step: str | None) -> None:
        self._journal.record_placement(self.gpu.uuid, goal, host, step)

    def _quarantined(self, code: Literal["move_failed", "moved_by_hand"], explanation: str) -> None:
        self._journal.record(GpuQuarantined(gpu=self.gpu.id, code=code, explanation=explanation))

    def _notice(self, action: Literal["move", "start"], code: str, what: str) -> None:
        gpu = self.gpu.id
        self._journal.record(Notice(action=action, code=code, text=f"{gpu} {what}", gpu=gpu))
