"""Creates the Serve applications, once per cluster. A replica starts when its node appears."""

from collections.abc import Sequence

import ray
from ray import serve

from gputide.serving import specs
from gputide.serving.ray_serve.replicas import GatewayReplica, RankerReplica


def deploy(address: str, gateway_hosts: Sequence[str], gpus: Sequence[str]) -> None:
    ray.init(address=address, log_to_driver=False)
    serve.start(proxy_location="Disabled")
    serve.run_many(
        [*map(_gateway, gateway_hosts), *map(_ranker, gpus)],
        wait_for_ingress_deployment_creation=True,
        wait_for_applications_running=False,
    )


def _gateway(host: str) -> serve.RunTarget:
    resource = specs.gateway_resource(host)
    gateway = _deployment(GatewayReplica, "gateway", resource)
    return serve.RunTarget(gateway.bind(), name=resource, route_prefix=None)


def _ranker(gpu: str) -> serve.RunTarget:
    """Only that GPU's serving lease offers a resource named after it."""
    ranker = _deployment(RankerReplica, specs.RANKER_DEPLOYMENT, gpu)
    # Serve replaces a frozen replica after three such time-outs, of 30 s each by default.
    ranker = ranker.options(health_check_timeout_s=10)
    return serve.RunTarget(
        ranker.bind(),
        name=specs.ranker_application(gpu),
        route_prefix=None,
        external_scaler_enabled=True,
    )


def _deployment(replica: type, name: str, resource: str) -> serve.Deployment:
    deployment: serve.Deployment = serve.deployment(replica).options(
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
