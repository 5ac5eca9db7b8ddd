"""Keeps what moves do not change, so that an inventory costs few requests."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Generic, TypeVar

from gputide.fabric.errors import ChassisError

Found = TypeVar("Found")

FRESH_FOR_S = 60


class Survey(Generic[Found]):
    def __init__(self, discover: Callable[[], Awaitable[Found]]) -> None:
        self._discover = discover
        self._found: Found | None = None
        self._expires_s = 0.0
        self._discovering = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def current(self) -> AsyncIterator[Found]:
        clock = asyncio.get_running_loop().time
        async with self._discovering:
            if self._found is None or clock() >= self._expires_s:
                self._found = await self._discover()
                self._expires_s = clock() + FRESH_FOR_S
            found = self._found
        try:
            yield found
        except ChassisError:
            self._found = None  # the chassis may come back from a restart with other devices
            raise
