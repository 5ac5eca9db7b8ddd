"""Hosts gateways and rankers on Ray Serve. No other module of `serving` imports Ray.

`deploy` creates the applications, once for each cluster. A replica starts when its node appears.
"""

import asyncio
import contextlib
import functools
import logging
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import ray
from ray import serve
from ray._common.tls_utils import add_port_to_grpc_server
from ray.serve._private import replica

from gputide.serving import scoring, specs
from gputide.serving.cuda_errors import fatal_cuda_error
from gputide.serving.errors import ServingError
from gputide.serving.scoring import Query, Ranking, Scorer, Speed
from gputide.serving.server import (
    build_gateway,
    device_scorer,
    serve_on_agents_socket,
    tune_garbage_collector,
)

log = logging.getLogger(__name__)

# Python's thread switch interval. By default, a finished batch would wait up to 5 ms for the thread
# that scores the next.
_THREAD_SWITCH_S = 0.0005


def deploy(address: str, gateway_hosts: Sequence[str], gpus: Sequence[str]) -> None:
    ray.init(address=address, log_to_driver=False)
    serve.start(proxy_location="Disabled")
    serve.run_many(
        [*map(_gateway, gateway_hosts), *map(_ranker, gpus)],
        wait_for_ingress_deployment_creation=True,
        wait_for_applications_running=False,
    )


class GatewayReplica:
    """A gateway. It listens by itself, which is several times faster than Serve's proxy."""

    async def __init__(self) -> None:  # type: ignore[misc]
        _listen_on_node_address()
        spec = specs.GatewaySpec.from_environment()
        tune_garbage_collector()
        spec.start_logging()
        with _failure_logged("the gateway did not start"):
            # A handle's first call is slow, so each is kept for when its GPU comes back.
            gateway = await build_gateway(spec, connect_ranker=functools.cache(_RemoteRanker))
        self._serving = asyncio.create_task(serve_on_agents_socket(gateway, spec.handover))
        log.info("now serving model %s", gateway.engine.model.version)

    async def check_health(self) -> None:
        if self._serving.done():
            log.error("the gateway has stopped", exc_info=self._serving.exception())
            raise ServingError("the gateway has stopped") from self._serving.exception()


class _RemoteRanker:
    """A gateway's handle on one GPU's ranker."""

    def __init__(self, gpu: str) -> None:
        handle = serve.get_deployment_handle(specs.RANKER_DEPLOYMENT, specs.ranker_application(gpu))
        self._load = handle.options(method_name="load")
        self._score = handle.options(
            method_name="score", request_serialization="pickle", response_serialization="pickle"
        )

    async def load(self, version: str) -> Speed:
        speed: Speed = await self._load.remote(version)
        return speed

    async def score(self, batch: Sequence[Query]) -> list[Ranking]:
        return scoring.unpack_rankings(await self._score.remote(scoring.pack_batch(batch)))


class RankerReplica:
    """A ranker: it scores the gateways' batches on one GPU."""

    _cuda_error: str | None = None

    def __init__(self) -> None:
        _listen_on_node_address()
        spec = specs.RankerSpec.from_environment()
        spec.start_logging()
        with _failure_logged("the ranker did not start"):
            tune_garbage_collector()
            sys.setswitchinterval(_THREAD_SWITCH_S)
            if spec.needs_cuda:
                _require_cuda()
            self._scorer = (
                _triton_scorer(spec)
                if spec.settings.backend == "triton"
                else device_scorer(spec.registry, spec.paced_rps, use_gpu=True)
            )

    async def load(self, version: str) -> Speed:
        with self._watching_cuda(), _failure_logged(f"model {version} was not loaded"):
            speed = await self._scorer.load(version)
        log.info("model %s is loaded: %s", version, speed)
        return speed

    async def score(self, batch: bytes) -> bytes:
        with self._watching_cuda(), _failure_logged("a batch was not scored"):
            return scoring.pack_rankings(await self._scorer.score(scoring.unpack_batch(batch)))

    async def check_health(self) -> None:
        """Has Serve replace a ranker that can never score again, even with no controller."""
        self._require_live_context()

    @contextlib.contextmanager
    def _watching_cuda(self) -> Iterator[None]:
        self._require_live_context()
        try:
            yield
        except Exception as error:
            self._cuda_error = self._cuda_error or fatal_cuda_error(error)
            self._require_live_context()
            raise

    def _require_live_context(self) -> None:
        if self._cuda_error:
            # Without its cause, which a gateway would need torch to unpickle.
            raise ServingError(f"the ranker's CUDA context is dead: {self._cuda_error}") from None


def _require_cuda() -> None:
    from gputide.models.inference.recommender import best_device

    if best_device() != "cuda":
        raise ServingError("torch finds no CUDA device; run `gputide doctor` on this host")


def _triton_scorer(spec: specs.RankerSpec) -> Scorer:
    # Imported here so that gateways and torch's rankers do not pay for tritonclient.
    from gputide.serving.triton.server import triton_scorer

    # The node's folder is this lease's alone, and is emptied for the next one.
    return triton_scorer(spec, Path(ray.get_runtime_context().get_temp_dir(), "triton"))


@contextlib.contextmanager
def _failure_logged(what: str) -> Iterator[None]:
    try:
        yield
    except Exception:
        log.exception(what)
        raise


def _gateway(host: str) -> serve.RunTarget:
    resource = specs.gateway_resource(host)
    gateway = _deployment(GatewayReplica, "gateway", resource)
    return serve.RunTarget(gateway.bind(), name=resource, route_prefix=None)


def _ranker(gpu: str) -> serve.RunTarget:
    """One GPU's ranker. It asks for a resource that only that GPU's serving lease offers."""
    ranker = _deployment(RankerReplica, specs.RANKER_DEPLOYMENT, gpu)
    # Serve replaces a frozen replica after three such time-outs, of 30 s each by default.
    ranker = ranker.options(health_check_timeout_s=10)
    return serve.RunTarget(
        ranker.bind(),
        name=specs.ranker_application(gpu),
        route_prefix=None,
        external_scaler_enabled=True,
    )


def _deployment(replica_class: type, name: str, resource: str) -> serve.Deployment:
    deployment: serve.Deployment = serve.deployment(replica_class).options(
        name=name,
        ray_actor_options={"num_cpus": 0, "resources": {resource: 1}},
        # Gateways limit their own calls; Serve's default of 5 would make it queue and back off.
        max_ongoing_requests=100,
        health_check_period_s=2,
        graceful_shutdown_wait_loop_s=0.1,
        graceful_shutdown_timeout_s=2,
        logging_config={"enable_access_log": False},
    )
    return deployment


def _listen_on_node_address() -> None:
    """Keeps a replica's gRPC port off the interfaces that its node does not use.

    Call it in the replica's constructor. Serve would next bind `[::]:0`, and has no setting for it.
    """
    address = f"{ray.util.get_node_ip_address()}:0"  # type: ignore[no-untyped-call]
    serve_replica: Any = replica
    add_port: Any = add_port_to_grpc_server
    serve_replica.add_port_to_grpc_server = lambda server, _: add_port(server, address)
