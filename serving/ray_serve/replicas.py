"""The classes that Serve runs as replicas."""

import asyncio
import contextlib
import functools
import logging
import socket
from collections.abc import Iterator, Sequence
from pathlib import Path

import uvicorn
from ray import serve

from gputide.models.events.store import EventStore
from gputide.models.registry import Registry
from gputide.serving.device import DeviceScorer
from gputide.serving.engine import Engine
from gputide.serving.errors import ServingError
from gputide.serving.gateway import Gateway
from gputide.serving.meter import Meter
from gputide.serving.model_watch import follow_live_model
from gputide.serving.pacing import Pacer
from gputide.serving.ray_serve import specs
from gputide.serving.scoring import Query, Ranking

# Longer than the 60 s of common balancers, so that it is never we who close under a request.
_KEEP_ALIVE_S = 75


class RankerReplica:
    def __init__(self, spec: specs.RankerSpec) -> None:
        self._scorer = _device_scorer(Registry(spec.registry), spec.paced_rps, use_gpu=True)

    async def load(self, version: str) -> float:
        return await self._scorer.load(version)

    async def score(self, batch: Sequence[Query]) -> list[Ranking]:
        return await self._scorer.score(batch)


class RemoteRanker:
    """A gateway's handle on one GPU's ranker."""

    def __init__(self, gpu: str) -> None:
        handle = serve.get_deployment_handle(specs.RANKER_DEPLOYMENT, specs.ranker_application(gpu))
        self._load = handle.options(method_name="load")
        self._score = handle.options(method_name="score")

    async def load(self, version: str) -> float:
        capacity_rps: float = await self._load.remote(version)
        return capacity_rps

    async def score(self, batch: Sequence[Query]) -> list[Ranking]:
        rankings: list[Ranking] = await self._score.remote(batch)
        return rankings


class GatewayReplica:
    """Listens by itself, which is several times faster than going through Serve's proxy."""

    async def __init__(self, spec: specs.GatewaySpec) -> None:  # type: ignore[misc]
        logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
        registry = Registry(spec.registry)
        engine = Engine(
            host=spec.host,
            threshold_s=spec.threshold_s,
            histories=EventStore(spec.events),
            cpu=_device_scorer(registry, spec.paced_rps, use_gpu=False),
            # A handle's first call is slow, so each is kept for when its GPU comes back.
            connect_ranker=functools.cache(RemoteRanker),
        )
        while not (version := registry.live_version()):
            await asyncio.sleep(0.2)
        await engine.switch_to(version)
        app = Gateway(
            engine,
            Meter(engine, spec.threshold_s),
            store_events=EventStore(spec.events).append,
            site_is_up=spec.site_up_marker.exists,
            control_token=spec.control_token_path.read_text(),
        )
        self._tasks = [
            asyncio.create_task(_server(app).serve([_receive_listener(spec.handover)])),
            asyncio.create_task(follow_live_model(engine, registry.live_version)),
        ]

    async def check_health(self) -> None:
        for task in self._tasks:
            if task.done():
                raise ServingError("a part of the gateway has stopped") from task.exception()


def _device_scorer(registry: Registry, paced_rps: float | None, *, use_gpu: bool) -> DeviceScorer:
    # Imported here so that deploying, which imports this module, does not pay for torch.
    from gputide.models.recommender import Recommender, best_device

    device = best_device() if use_gpu else "cpu"
    return DeviceScorer(
        lambda version: Recommender.load(registry, version, device),
        Pacer(paced_rps) if paced_rps else None,
    )


def _receive_listener(handover: Path) -> socket.socket:
    with socket.socket(socket.AF_UNIX) as agent:
        agent.connect(str(handover))
        _, descriptors, _, _ = socket.recv_fds(agent, 1, 1)
    return socket.socket(fileno=descriptors[0])


class _GuestServer(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The process, and so its signals, belong to Ray.


def _server(app: Gateway) -> uvicorn.Server:
    return _GuestServer(
        uvicorn.Config(
            app,
            interface="asgi3",
            lifespan="off",
            ws="none",
            access_log=False,
            log_config=None,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_S,
        )
    )
