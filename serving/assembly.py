"""Puts a gateway together and runs it. Whoever hosts it supplies the socket and the rankers."""

import asyncio
import contextlib
import functools
import socket
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import uvicorn

from gputide.models.events.store import open_store
from gputide.models.registry import Registry
from gputide.serving.api.access import Keys
from gputide.serving.api.cors import Cors
from gputide.serving.api.gateway import Gateway
from gputide.serving.api.handlers import Handlers
from gputide.serving.api.openapi import openapi_document
from gputide.serving.device import DeviceScorer
from gputide.serving.engine import Engine
from gputide.serving.meter import Meter
from gputide.serving.model_watch import follow_live_model
from gputide.serving.pacing import Pacer
from gputide.serving.scorers import Scorers
from gputide.serving.scoring import Scorer
from gputide.serving.specs import GatewaySpec
from gputide.serving.store_client import StoreClient

# Longer than the 60 s of common balancers, so that it is never we who close under a request.
_KEEP_ALIVE_S = 75


@dataclass(frozen=True)
class ReadyGateway:
    """Has a model and the catalogue, and waits for a socket."""

    app: Gateway
    engine: Engine
    registry: Registry

    async def serve(self, listener: socket.socket) -> None:
        """Runs until it is cancelled or a part of it fails."""
        config = uvicorn.Config(
            self.app,
            interface="asgi3",
            lifespan="off",
            ws="none",
            access_log=False,
            log_config=None,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_S,
        )
        async with asyncio.TaskGroup() as parts:
            parts.create_task(_GuestServer(config).serve([listener]))
            parts.create_task(follow_live_model(self.engine, self.registry.live_version))
            parts.create_task(self.engine.stock.follow())


async def assemble_gateway(
    spec: GatewaySpec, connect_ranker: Callable[[str], Scorer]
) -> ReadyGateway:
    """Waits for the registry's first model."""
    registry = Registry(spec.registry)
    store = StoreClient(functools.partial(open_store, spec.events))
    cpu = device_scorer(spec.registry, spec.paced_rps, use_gpu=False)
    engine = Engine(
        store,
        Scorers(
            host=spec.host, threshold_s=spec.threshold_s, cpu=cpu, connect_ranker=connect_ranker
        ),
    )
    while not (version := registry.servable_version()):
        await asyncio.sleep(0.2)
    await engine.switch_to(version)
    await engine.stock.refresh()

    meter = Meter(engine, store, spec.threshold_s)
    openapi = openapi_document(needs_keys=spec.api.server_key_file is not None)
    handlers = Handlers(
        engine, store, meter, site_is_up=spec.site_up_marker.exists, openapi=openapi
    )
    keys = Keys.load(spec.api, spec.control_token_path.read_text())
    return ReadyGateway(
        Gateway(handlers, keys, Cors(spec.api.cors_origins), meter), engine, registry
    )


def device_scorer(registry: Path, paced_rps: float | None, *, use_gpu: bool) -> DeviceScorer:
    # Imported here so that deploying, which imports this module, does not pay for torch.
    from gputide.models.recommender import Recommender, best_device

    device = best_device() if use_gpu else "cpu"
    return DeviceScorer(
        lambda version: Recommender.load(Registry(registry), version, device),
        Pacer(paced_rps) if paced_rps else None,
    )


class _GuestServer(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The process, and so its signals, belong to the host.
