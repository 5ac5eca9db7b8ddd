"""Notices a job that holds GPUs and does nothing with them."""

import asyncio
import contextlib
from collections.abc import Callable, Collection

from gputide.fabric.agent.client import AgentClient
from gputide.fabric.errors import HostError

_LOOKS = 30
_LEAST_PAUSE_S = 1


async def wait_for_stall(
    traces_of_work: Callable[[], object], agent: AgentClient, gpus: Collection[str], stall_s: float
) -> str:
    """Returns the sign by which it was noticed.

    Neither sign is enough alone: a rank that hangs in a collective keeps its GPU busy, and a job
    that waits for workers it can never get keeps printing so.
    """
    clock = asyncio.get_running_loop().time
    traces, wrote_at_s, computed_at_s = None, clock(), clock()
    while True:
        await asyncio.sleep(max(_LEAST_PAUSE_S, stall_s / _LOOKS))
        if (now := await asyncio.to_thread(traces_of_work)) != traces:
            traces, wrote_at_s = now, clock()
        if not await _all_idle(agent, gpus):
            computed_at_s = clock()
        if clock() - wrote_at_s > stall_s:
            return f"it printed nothing and wrote nothing in its run folder for {stall_s:g} s"
        if clock() - computed_at_s > stall_s:
            return f"its GPUs were idle for {stall_s:g} s"


async def _all_idle(agent: AgentClient, gpus: Collection[str]) -> bool:
    """Missing telemetry is no evidence against a job."""
    with contextlib.suppress(HostError):
        use = {reading.uuid: reading.utilization for reading in (await agent.status()).readings}
        return all(use.get(gpu) == 0 for gpu in gpus)
    return False
