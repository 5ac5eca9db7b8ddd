"""Rolls back a live model that no gateway can load. They serve the one before it meanwhile."""

import asyncio
import logging
from collections.abc import Iterable

from gputide.controller.journal import Journal
from gputide.controller.routing import Routing
from gputide.models.errors import ModelsError
from gputide.models.registry import Registry
from gputide.serving.control import GatewayState, Refusal

log = logging.getLogger(__name__)

_TRIES = 3


def refused_by_all(states: Iterable[GatewayState | None]) -> Refusal | None:
    """If one gateway can load it, the fault lies with the others' hosts. A silent one might."""
    refusals = [state.refusal if state else None for state in states]
    firm = [refusal for refusal in refusals if refusal and refusal.tries >= _TRIES]
    agreed = len(firm) == len(refusals) and len({refusal.version for refusal in firm}) == 1
    return firm[0] if agreed else None


class ModelGuard:
    def __init__(self, registry: Registry, routing: Routing, journal: Journal) -> None:
        self._registry = registry
        self._routing = routing
        self._journal = journal
        self._handled: Refusal | None = None

    async def check(self) -> None:
        refusal = refused_by_all(self._routing.heard.values())
        if not refusal or refusal == self._handled:
            return
        self._handled, why = refusal, f"no gateway can load it ({refusal.error})"
        try:
            version = await asyncio.to_thread(self._registry.withdraw, refusal.version, why)
        except (ModelsError, OSError) as error:
            log.error("%s stays live, though %s: %s", refusal.version, why, error)
            return
        if version:
            reason = f"{version} is live again, in place of {refusal.version}: {why}"
            self._journal.record("model", "withdrawn", reason)
