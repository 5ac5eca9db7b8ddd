"""Wires the controller to the real world, and runs its loops."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable

import httpx
from starlette.types import ASGIApp

from gputide.controller import admin
from gputide.controller.database import open_database
from gputide.controller.jobs import JobQueue
from gputide.controller.journal import Journal, utc_now
from gputide.controller.loan import TrainingHost
from gputide.controller.loop import Controller
from gputide.controller.mover import Mover, MoverTiming
from gputide.controller.probes import PROBES_PER_S, Prober, wants_probes
from gputide.controller.reporter import Reporter
from gputide.controller.routing import Routing
from gputide.controller.schedule import queue_nightly_if_due
from gputide.controller.steps import Steps
from gputide.controller.workspace import Workspaces
from gputide.fabric.agent.client import AgentClient
from gputide.fabric.drivers.redfish_zones import RedfishZonesDriver
from gputide.serving.control import GatewayClient
from gputide.serving.errors import ServingError
from gputide.serving.ray_serve.scaler import RankerScaler
from gputide.site.plan import SitePlan

_RECONCILE_S = 0.5
_POLL_HOSTS_S = 5
# More Ray nodes than this starting at once on one machine starve each other and the gateway.
_STARTS_PER_MACHINE = 2


async def run_controller(plan: SitePlan, serve: Callable[[ASGIApp], Awaitable[None]]) -> None:
    """Runs until the process is ended. A loop that fails takes the others down with it."""
    config, state, clock = plan.config, plan.state, time.monotonic
    http = httpx.AsyncClient(
        headers={"authorization": f"Bearer {state.site_token.read_text()}"}, trust_env=False
    )
    database = open_database(state.journal)
    journal = Journal(database)
    jobs = JobQueue(database, journal)
    agents = {host.name: AgentClient(http, host.name, host.agent_url) for host in plan.hosts}
    gateways = [GatewayClient(http, url) for url in plan.gateway_urls]
    routing = Routing(gateways, config.policy.calm_s, clock)
    steps = Steps(
        RedfishZonesDriver(plan.chassis_url),
        agents,
        routing,
        RankerScaler(http, plan.dashboard_url, state.ray_token.read_text()),
        parallel_starts=_STARTS_PER_MACHINE if plan.simulated else len(plan.hosts),
    )
    workspaces = Workspaces(state, config.training, simulated=plan.simulated)
    controller = Controller(
        movers=[
            Mover(gpu, plan.pool.training_host, steps, journal, MoverTiming(), clock)
            for gpu in plan.pool.in_lending_order()
        ],
        routing=routing,
        training_host=TrainingHost(agents[plan.pool.training_host], jobs, workspaces, clock),
        jobs=jobs,
        journal=journal,
        policy=config.policy,
        slo=config.slo,
        clock=clock,
    )
    reporter = Reporter(plan, controller, routing, agents, clock)
    prober = Prober(http, plan.gateway_urls)
    app = admin.create_app(
        controller, reporter, jobs, journal, state, state.admin_token.read_text().strip()
    )

    async def poll_gateways() -> None:
        with contextlib.suppress(ServingError):  # The policy sees the evidence grow stale.
            await routing.sync()

    async def reconcile() -> None:
        queue_nightly_if_due(config.schedule, jobs, journal, controller.lendable_gpus, utc_now())
        controller.reconcile()

    async def probe() -> None:
        if wants_probes(controller.observe()):
            await prober.probe()

    controller.recover()
    await asyncio.gather(
        serve(app),
        _every(_RECONCILE_S, poll_gateways),
        _every(_RECONCILE_S, reconcile),
        _every(1 / PROBES_PER_S, probe),
        _every(_POLL_HOSTS_S, reporter.poll_hosts),
        *(mover.run() for mover in controller.movers),
    )


async def _every(seconds: float, work: Callable[[], Awaitable[None]]) -> None:
    while True:
        await asyncio.gather(work(), asyncio.sleep(seconds))
