"""Makes sure that the hosts obey this controller, and no other."""

import asyncio
from collections.abc import Awaitable, Iterable

from gputide.fabric.errors import FencedError, HostError


async def ask_all(commands: Iterable[Awaitable[None]]) -> list[HostError]:
    """Returns the failures, unless at least half of the hosts that answer obey another.

    So of two controllers at most one goes on, and one stray host stops neither.
    """
    outcomes = await asyncio.gather(*commands, return_exceptions=True)
    failures = []
    for outcome in filter(None, outcomes):
        if not isinstance(outcome, HostError):
            raise outcome
        failures.append(outcome)
    refusals = [failure for failure in failures if isinstance(failure, FencedError)]
    if refusals and len(refusals) >= len(outcomes) - len(failures):
        raise FencedError(f"another controller runs this site. {refusals[0]}")
    return failures
