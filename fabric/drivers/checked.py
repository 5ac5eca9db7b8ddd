"""The rules of a write, which all protocols share: read, send once, and believe only a new read."""

import asyncio
import contextlib
import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Protocol

from gputide.fabric.drivers.base import Gpu, Inventory
from gputide.fabric.errors import (
    ChassisError,
    CutOffError,
    DoubtfulFailureError,
    InDoubtError,
    NotTakenError,
    UnknownNameError,
)
from gputide.fabric.telemetry.readings import PortCounters

# How long the inventory is watched after a write in doubt. The slowest logged write took 18 s.
IN_DOUBT_S = 30
# How long it is watched after a reply of success, as an inventory may lag.
SETTLE_S = 3
MAX_SENDS = 4
# A listing that took this long stands for the read before a write, for `REUSE_S` from its start.
# That spans another GPU's write, and is about what a move by hand would take.
SLOW_LISTING_S = 0.5
REUSE_S = 20


class ProtocolAdapter(Protocol):
    """One protocol's requests, with no judgement of whether they worked."""

    # Whether a write names only its own GPU, and has ended when it is answered. The next may then
    # be sent while it is being read back.
    writes_are_independent: bool

    async def inventory(self) -> Inventory: ...

    async def send(self, gpu: Gpu, host: str | None) -> str:
        """Attaches a free GPU or, with no host, detaches one. Returns the chassis's remarks."""

    async def ports(self) -> list[PortCounters]: ...

    async def aclose(self) -> None: ...


@dataclass(frozen=True)
class _Goal:
    gpu: str
    host: str | None

    def met_by(self, gpu: Gpu) -> bool:
        return gpu.host == self.host and gpu.problem is None

    def __str__(self) -> str:
        return f"attached to {self.host}" if self.host else "detached"


@dataclass(frozen=True)
class _Sent:
    """What is known of a write before the chassis is read again."""

    reply: str
    watch_s: float
    # Whether to send it again, if nothing has changed by then.
    may_repeat: bool = False
    has_ended: bool = False


class CheckedDriver:
    """A `ChassisDriver` that confirms each write by reading the chassis again."""

    def __init__(self, adapter: ProtocolAdapter) -> None:
        self._adapter = adapter
        # With two, the chassis works on one GPU while the other's write is read back.
        self.moves_at_once = 2 if adapter.writes_are_independent else 1
        self._writing = asyncio.Lock()
        self._unfinished: _Goal | None = None
        # Held from a write until it has been read back, by the GPU's id.
        self._unconfirmed: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._written_s: dict[str, float] = {}
        # The latest listing that was slow, and when it was asked for.
        self._reusable: tuple[float, Inventory] = -math.inf, Inventory((), ())

    async def inventory(self) -> Inventory:
        asked_s = _now_s()
        inventory = await self._adapter.inventory()
        if _now_s() - asked_s >= SLOW_LISTING_S and asked_s > self._reusable[0]:
            self._reusable = asked_s, inventory
        return inventory

    async def attach(self, gpu: str, host: str, /) -> None:
        await self._reach(_Goal(gpu, host))

    async def detach(self, gpu: str, /) -> None:
        await self._reach(_Goal(gpu, None))

    async def ports(self) -> list[PortCounters]:
        return await self._adapter.ports()

    async def aclose(self) -> None:
        await self._adapter.aclose()

    async def _reach(self, goal: _Goal) -> None:
        for sends in range(1, MAX_SENDS + 1):
            if not (outcome := await self._write_and_watch(goal)):
                return
            sent, miss = outcome
            if isinstance(miss, ChassisError):
                raise ChassisError(
                    f"Whether {goal.gpu} was {goal} is not known. {sent.reply} Reading it back "
                    f"failed: {miss}"
                ) from miss
            if not sent.may_repeat or sends == MAX_SENDS:
                raise ChassisError(f"{miss.id} was not {goal}: {_state(miss)}. {sent.reply}")

    async def _write_and_watch(self, goal: _Goal) -> tuple[_Sent, Gpu | ChassisError] | None:
        """Sends at most one write. Returns None if the goal is met, and else what was found."""
        async with contextlib.AsyncExitStack() as turn:
            await turn.enter_async_context(self._writing)
            if self._unfinished:
                # Its caller was cancelled, but the chassis goes on, and could undo this write.
                await self._watch(self._unfinished, IN_DOUBT_S)
                self._unfinished = None
            gpu = await self._before_writing(goal)
            if goal.met_by(gpu):
                return None
            async with self._unconfirmed[gpu.id]:
                self._unfinished, self._written_s[gpu.id] = goal, math.inf
                sent = await self._send(gpu, goal)
                self._written_s[gpu.id] = _now_s()
                if sent.has_ended and self._adapter.writes_are_independent:
                    self._unfinished = None
                    await turn.aclose()
                miss = await self._watch(goal, sent.watch_s)
                if self._unfinished is goal:
                    self._unfinished = None
                return (sent, miss) if miss else None

    async def _before_writing(self, goal: _Goal) -> Gpu:
        """The GPU's state. A recent listing may allow a write, but never refuses or spares one."""
        with contextlib.suppress(UnknownNameError):
            async with self._unconfirmed[self._reusable[1].gpu(goal.gpu).id]:
                asked_s, listing = self._reusable
            with contextlib.suppress(ChassisError):
                gpu = _movable(listing, goal)
                since_s = max(_now_s() - REUSE_S, self._written_s.get(gpu.id, -math.inf))
                if asked_s >= since_s and not goal.met_by(gpu):
                    return gpu
        while True:
            listing = await self.inventory()
            if not (unconfirmed := self._unconfirmed[listing.gpu(goal.gpu).id]).locked():
                return _movable(listing, goal)
            async with unconfirmed:  # This listing may not show that write yet.
                pass

    async def _send(self, gpu: Gpu, goal: _Goal) -> _Sent:
        try:
            remarks = await self._adapter.send(gpu, goal.host)
        except NotTakenError as error:
            return _Sent(str(error), 0, may_repeat=True)
        except DoubtfulFailureError as error:
            return _Sent(str(error), IN_DOUBT_S, has_ended=True)
        except InDoubtError as error:
            return _Sent(str(error), IN_DOUBT_S, may_repeat=isinstance(error, CutOffError))
        except ChassisError as error:
            return _Sent(str(error), 0)
        reply = f"The chassis accepted the request. {remarks}".strip()
        return _Sent(reply, SETTLE_S, has_ended=True)

    async def _watch(self, goal: _Goal, watch_s: float) -> Gpu | ChassisError | None:
        """Polls until the goal is met, and returns None. After `watch_s`, returns what it found."""
        began_s, pause_s = _now_s(), 0.25
        while True:
            waited_s = _now_s() - began_s
            try:
                gpu = (await self.inventory()).gpu(goal.gpu)
            except ChassisError as error:
                # A chassis may be too busy to list itself just after a write.
                if not watch_s or waited_s >= IN_DOUBT_S:
                    return error
            else:
                if goal.met_by(gpu):
                    return None
                if waited_s >= (IN_DOUBT_S if watch_s and gpu.problem else watch_s):
                    return gpu
            await asyncio.sleep(pause_s)
            pause_s = min(2 * pause_s, 3)


def _now_s() -> float:
    return asyncio.get_running_loop().time()


def _movable(inventory: Inventory, goal: _Goal) -> Gpu:
    gpu = inventory.gpu(goal.gpu)
    if goal.host is not None and goal.host not in inventory.hosts:
        known = ", ".join(inventory.hosts) or "none"
        raise UnknownNameError(f"The chassis has no host {goal.host}; it lists {known}.")
    if gpu.problem:
        raise ChassisError(f"{gpu.id} cannot be moved: {gpu.problem}; correct that on the chassis.")
    if goal.host and gpu.host not in (None, goal.host):
        raise ChassisError(
            f"{gpu.id} belongs to {gpu.host}, and a GPU has one owner; "
            f"detach it before attaching it to {goal.host}."
        )
    return gpu


def _state(gpu: Gpu) -> str:
    return gpu.problem or (f"it is on {gpu.host}" if gpu.host else "it is free")
