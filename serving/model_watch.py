"""Keeps a gateway on the registry's live model. The controller plays no part in a swap."""

import asyncio
import logging
from collections.abc import Callable

from gputide.models.errors import ModelsError
from gputide.serving.engine import Engine

log = logging.getLogger(__name__)

_RETRY_FACTOR = 20


async def follow_live_model(
    engine: Engine, live_version: Callable[[], str | None], every_s: float = 0.5
) -> None:
    while True:
        try:
            if (version := live_version()) and version != engine.model.version:
                await engine.switch_to(version)
                log.info("now serving model %s", version)
        except (ModelsError, OSError) as error:
            log.error("still serving model %s: %s", engine.model.version, error)
            await asyncio.sleep(every_s * _RETRY_FACTOR)
        await asyncio.sleep(every_s)
