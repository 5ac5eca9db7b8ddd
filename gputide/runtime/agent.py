"""Puts a host's agent together, with what its gateway and rankers need to know."""

import asyncio
import dataclasses
import functools
import socket
import threading
from collections.abc import Callable
from contextlib import nullcontext

from gputide.base.logs.log import Log
from gputide.base.logs.setup import log_to
from gputide.base.processes.kept import KeptProcess, python_module
from gputide.config.plan import SitePlan
from gputide.fabric import ray_nodes
from gputide.fabric.agent.agent import Agent, Hardware
from gputide.fabric.agent.api import Services, create_app
from gputide.fabric.agent.gateways import Gateways, GatewaySlot, SocketHandover
from gputide.fabric.agent.host import Host
from gputide.fabric.agent.lease import RayLease
from gputide.fabric.agent.messages import LeaseRequest
from gputide.fabric.drivers.credentials import chassis_login
from gputide.fabric.hardware.discovery import Machine
from gputide.fabric.hardware.fixed import FixedHardware
from gputide.fabric.hardware.pcie import PcieHardware
from gputide.fabric.hardware.simulated import (
    DeviceFiles,
    Gauges,
    SimulatedFixedHardware,
    SimulatedHardware,
)
from gputide.fabric.packages.builds import builds_of
from gputide.fabric.staging.results import ResultSharer
from gputide.fabric.staging.stager import CopierProcess, Stager
from gputide.fabric.telemetry.host import HostMeter
from gputide.fabric.telemetry.work import Workloads
from gputide.runtime.checks import preflight
from gputide.runtime.http import serve
from gputide.runtime.layout import agent_account
from gputide.runtime.processes import log_folder
from gputide.serving.specs import GatewaySpec, LogSetup, RankerSpec, gateway_resource


def run_agent(
    plan: SitePlan, name: str, api: socket.socket, shop: socket.socket | None = None
) -> None:
    state, config, own = plan.state, plan.config, plan.host(name)
    logs = log_folder(plan, name)
    ranker_logs = {g.uuid: logs.log(f"ranker-{g.id}", "ranker", g.id) for g in plan.pool.gpus}
    rankers = {gpu: _ranker_spec(plan, log).environment() for gpu, log in ranker_logs.items()}
    host = Host(name, own.ip, plan.cluster, logs, agent_account(config), rankers, config.agent)
    hot_plugs = plan.chassis.moves_gpus and not plan.simulated
    no_ray_starts = host.no_ray_starts if hot_plugs else nullcontext
    copier = functools.partial(CopierProcess, logs.log("staging", "copier"), host.account)
    hardware = _hardware(plan, name, lambda: services.agent.workloads())

    def start_lease(name: str, request: LeaseRequest) -> RayLease:
        log = ranker_logs.get(request.gpus[0]) if request.purpose == "serving" else None
        return RayLease(host, name, request, log.path if log else None)

    services: Services = Services(
        agent=Agent(hardware, start_lease, no_ray_starts),
        simulated=plan.simulated,
        read_host=HostMeter().read,
        preflight=functools.partial(preflight, config, name),
        stager=Stager(
            state.jobs,
            config.agent.data_dirs,
            copier,
            host.account,
            reader=host.job_user.account,
            builds=builds_of(host, state.jobs, state.root),
            share_results=ResultSharer(
                state.jobs, logs.log("staging", "copier"), host.job_user.account, host.account
            ),
        ),
        gateways=_gateways(plan, host, shop) if shop else None,
    )
    if services.gateways:
        threading.Thread(target=services.gateways.run, daemon=True).start()
    tls = config.tls if own.agent_url.startswith("https:") else None
    asyncio.run(serve(create_app(services, state.site_token.read_text()), api, tls))


def _hardware(plan: SitePlan, host: str, workloads: Callable[[], Workloads]) -> Hardware:
    chassis, own = plan.chassis, [gpu.uuid for gpu in plan.pool.gpus if gpu.home == host]
    if not plan.simulated:
        locks = plan.state.run / "nvml"
        return PcieHardware() if chassis.moves_gpus else FixedHardware(own, Machine(), locks)
    if not chassis.moves_gpus:
        return SimulatedFixedHardware(own, Gauges(workloads))
    devices = DeviceFiles(plan.state.simulated_devices, [gpu.uuid for gpu in plan.pool.gpus])
    return SimulatedHardware(
        chassis.url[0], host, chassis_login(chassis), chassis.ca_file, devices, Gauges(workloads)
    )


def _gateways(plan: SitePlan, host: Host, shop: socket.socket) -> Gateways:
    gateway_log = host.logs.log(f"gateway-{host.name}", "gateway")
    fallback_log = dataclasses.replace(gateway_log, role="stand_in")
    cluster, spec = plan.cluster, _gateway_spec(plan, host.name, gateway_log)
    fallback = dataclasses.replace(
        spec, handover=spec.handover.with_suffix(".stand-in"), log_setup=_setup(fallback_log)
    )
    env = ray_nodes.serving_environment(cluster, host.logs.limits)

    def start_node() -> KeptProcess:
        flags = ray_nodes.serving_flags(cluster, host.ip, gateway_resource(host.name))
        folder = cluster.serving_scratch / f"gw-{plan.hosts.index(plan.host(host.name))}"
        log = host.logs.log(f"gateway-node-{host.name}", "gateway_node")
        return host.start_node(folder, flags, env | spec.environment(), log)

    def start_fallback() -> KeptProcess:
        return KeptProcess(
            python_module("gputide.serving.fallback_gateway"),
            log=fallback_log,
            cwd=cluster.serving_scratch,
            env=env | fallback.environment() | {"OMP_NUM_THREADS": "1"},
            account=host.account,
        )

    return Gateways(
        GatewaySlot(
            "the gateway's node", SocketHandover(spec.handover, shop, host.account), start_node
        ),
        GatewaySlot(
            "the stand-in gateway",
            SocketHandover(fallback.handover, shop, host.account),
            start_fallback,
        ),
        cluster.head_is_up,
    )


def _ranker_spec(plan: SitePlan, log: Log) -> RankerSpec:
    return RankerSpec(
        plan.state.models,
        _paced(plan, plan.config.sim.gpu_rps),
        log.path,
        plan.config.ranker,
        needs_cuda=not plan.simulated,
        log_setup=_setup(log),
    )


def _gateway_spec(plan: SitePlan, host: str, log: Log) -> GatewaySpec:
    state, config = plan.state, plan.config
    has_tls = str(plan.host(host).gateway_url).startswith("https:")
    return GatewaySpec(
        host=host,
        registry=state.models,
        events=state.events,
        api=config.api,
        threshold_s=config.slo.threshold_ms / 1000,
        paced_rps=_paced(plan, config.sim.gateway_rps),
        handover=plan.cluster.serving_scratch / f"{host}.sock",
        control_token_path=state.gateway_token,
        site_up_marker=state.site_up_marker,
        log_setup=_setup(log),
        cert_file=config.tls.cert_file if has_tls else None,
        key_file=config.tls.key_file if has_tls else None,
    )


def _setup(log: Log) -> LogSetup:
    return LogSetup(f"{log_to.__module__}:{log_to.__name__}", log.packed())


def _paced(plan: SitePlan, rps: float) -> float | None:
    return rps if plan.simulated and plan.config.sim.pacing else None
