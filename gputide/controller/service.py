"""Connects the controller to the real world, and runs its loops."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable
from datetime import UTC

import httpx
from starlette.types import ASGIApp

from gputide.controller import admin
from gputide.controller.database import open_database
from gputide.controller.journal import utc_now
from gputide.controller.probes import Prober
from gputide.controller.reporter import Reporter
from gputide.controller.schedule import queue_nightly_if_due
from gputide.controller.site_facts import site_facts
from gputide.controller.wiring import Parts, Surroundings
from gputide.controller.workspace import Workspaces
from gputide.fabric.agent.client import AgentClient
from gputide.fabric.drivers.redfish_zones import RedfishZonesDriver
from gputide.lending.forecast.seeding import seed_history
from gputide.lending.probing import PROBES_PER_S, gateways_to_probe
from gputide.models.errors import BadDataError
from gputide.serving.control import GatewayClient
from gputide.serving.errors import ServingError
from gputide.serving.ray_serve.scaler import RankerScaler
from gputide.site.plan import SitePlan
from gputide.traces import read_trace

log = logging.getLogger(__name__)

_RECONCILE_S = 0.5
_POLL_HOSTS_S = 5
_RECORD_FACTS_S = 15
# More Ray nodes than this starting at once on one machine starve each other and the gateway.
_STARTS_PER_MACHINE = 2


async def run_controller(plan: SitePlan, serve: Callable[[ASGIApp], Awaitable[None]]) -> None:
    """Runs until the process is ended. A loop that fails takes the others down with it."""
    config, state = plan.config, plan.state
    http = httpx.AsyncClient(
        headers={"authorization": f"Bearer {state.site_token.read_text()}"}, trust_env=False
    )
    parts = Parts(config, _surroundings(plan, http), _seed(plan))
    controller, reporter = parts.controller, Reporter(plan, parts)
    prober = Prober(http, plan.gateway_urls)
    app = admin.create_app(parts, reporter, state, state.admin_token.read_text().strip())

    async def poll_gateways() -> None:
        with contextlib.suppress(ServingError):  # The policy sees the evidence grow stale.
            await parts.routing.sync()

    async def reconcile() -> None:
        lendable = controller.lendable_gpus
        queue_nightly_if_due(config.schedule, parts.jobs, parts.journal, lendable, utc_now())
        controller.reconcile()

    async def probe() -> None:
        moved_at_s = parts.lender.traffic.moved_at_s
        await prober.probe(gateways_to_probe(controller.observe(), moved_at_s, time.monotonic()))

    async def record_facts() -> None:
        parts.measurements.record_facts(site_facts(parts))

    controller.recover()
    await asyncio.gather(
        serve(app),
        _every(_RECONCILE_S, poll_gateways),
        _every(_RECONCILE_S, reconcile),
        _every(1 / PROBES_PER_S, probe),
        _every(_POLL_HOSTS_S, reporter.poll_hosts),
        _every(_RECORD_FACTS_S, record_facts),
        *(mover.run() for mover in controller.movers),
    )


def _surroundings(plan: SitePlan, http: httpx.AsyncClient) -> Surroundings:
    state = plan.state
    return Surroundings(
        pool=plan.pool,
        chassis=RedfishZonesDriver(plan.chassis_url),
        agents={host.name: AgentClient(http, host.name, host.agent_url) for host in plan.hosts},
        gateways=[GatewayClient(http, url) for url in plan.gateway_urls],
        scaler=RankerScaler(http, plan.dashboard_url, state.ray_token.read_text()),
        workspaces=Workspaces(state, plan.config.training, simulated=plan.simulated),
        database=open_database(state.journal),
        parallel_starts=_STARTS_PER_MACHINE if plan.simulated else len(plan.hosts),
        clock=time.monotonic,
        now=utc_now,
    )


def _seed(plan: SitePlan) -> dict[int, float]:
    """The file was checked when the site started. Its loss since must not stop recalls."""
    schedule = plan.config.schedule
    if path := plan.config.policy.forecast_seed:
        try:
            return seed_history(
                read_trace(path, schedule.timezone), time.time(), schedule.zone or UTC
            )
        except BadDataError as error:
            log.error("the forecast starts without its seed: %s", error)
    return {}


async def _every(seconds: float, work: Callable[[], Awaitable[None]]) -> None:
    while True:
        await asyncio.gather(work(), asyncio.sleep(seconds))
