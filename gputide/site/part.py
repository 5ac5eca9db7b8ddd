"""The entry point of each of a site's processes. Each imports only what it needs.

Usage: python -m gputide.site.part PART STATE_DIR [--host NAME] [--listener FD]...
"""

import argparse
import asyncio
import functools
import logging
import socket
import sys
from pathlib import Path

from gputide.errors import GputideError
from gputide.models.errors import ModelsError
from gputide.serving.specs import GatewaySpec, RankerSpec, gateway_resource
from gputide.site.http import serve
from gputide.site.plan import SitePlan
from gputide.state import StateFolder


def simulator(plan: SitePlan, listener: socket.socket) -> None:
    from gputide.fabric.simulator.app import create_app
    from gputide.fabric.simulator.chassis import SimulatedChassis

    app = create_app(SimulatedChassis(len(plan.pool.gpus)), plan.config.sim.move_s)
    asyncio.run(serve(app, listener))


def agent(plan: SitePlan, name: str, api: socket.socket, shop: socket.socket | None = None) -> None:
    from gputide.fabric.agent.agent import Agent
    from gputide.fabric.agent.api import create_app
    from gputide.fabric.agent.gateway_node import keep_gateway_node
    from gputide.fabric.agent.lease import Host, RayLease
    from gputide.fabric.hardware.nvml import NvmlHardware
    from gputide.fabric.hardware.simulated import SimulatedHardware

    ip = next(host.ip for host in plan.hosts if host.name == name)
    host = Host(name, ip, plan.cluster, plan.state.logs)
    hardware = SimulatedHardware(plan.chassis_url, name) if plan.simulated else NvmlHardware()
    if shop:
        keep_gateway_node(host, gateway_resource(name), shop, plan.handover(name))
    host_agent = Agent(hardware, functools.partial(RayLease, host))
    asyncio.run(serve(create_app(host_agent, plan.state.site_token.read_text()), api))


def controller(plan: SitePlan, listener: socket.socket) -> None:
    from gputide.controller.service import run_controller

    asyncio.run(run_controller(plan, lambda app: serve(app, listener)))


def deploy(plan: SitePlan) -> None:
    from gputide.serving.ray_serve.deploy import deploy

    state, sim = plan.state, plan.config.sim
    paced = plan.simulated and sim.pacing
    gateways = [
        GatewaySpec(
            host=host.name,
            registry=state.models,
            events=state.events,
            api=plan.config.api,
            threshold_s=plan.config.slo.threshold_ms / 1000,
            paced_rps=sim.gateway_rps if paced else None,
            handover=plan.handover(host.name),
            control_token_path=state.site_token,
            site_up_marker=state.site_record,
            log=state.logs / f"gateway-{host.name}.log",
        )
        for host in plan.hosts
        if host.gateway_url
    ]
    gpu_rps = sim.gpu_rps if paced else None
    rankers = [
        RankerSpec(gpu.uuid, state.models, gpu_rps, state.logs / f"ranker-{gpu.id}.log")
        for gpu in plan.pool.gpus
    ]
    deploy(plan.cluster.address, gateways, rankers)


def first_model(plan: SitePlan) -> None:
    from gputide.retraining.local import train_locally

    outcome = train_locally(plan.state, plan.config.training)
    if not outcome.promoted:
        raise GputideError(f"the first model cannot be served: {outcome.reason}")


def main() -> None:
    parts = {part.__name__: part for part in (simulator, agent, controller, deploy, first_model)}
    parser = argparse.ArgumentParser()
    parser.add_argument("part", choices=parts)
    parser.add_argument("state_dir", type=Path)
    parser.add_argument("--host", action="append", default=[])
    parser.add_argument("--listener", type=int, action="append", default=[])
    given = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("httpx").setLevel(logging.WARNING)
    plan = SitePlan.model_validate_json(StateFolder(given.state_dir).site_plan.read_bytes())
    listeners = [socket.socket(fileno=descriptor) for descriptor in given.listener]
    try:
        parts[given.part](plan, *given.host, *listeners)
    except (GputideError, ModelsError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
