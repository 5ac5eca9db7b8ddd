"""The controller's process: connects it to the real world, and serves the admin API."""

import asyncio
import logging
import socket
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import UTC
from functools import partial
from typing import ParamSpec, TypeVar

import httpx
from starlette.types import ASGIApp

from gputide.admin.app import create_app
from gputide.admin.model_upkeep import ModelGuard, ModelUpkeep
from gputide.admin.status import StatusReporter
from gputide.base.tasks import every, run_all
from gputide.config.credentials import read_token
from gputide.config.plan import SitePlan
from gputide.controller.jobs.workspace import Workspaces
from gputide.controller.journal.health import open_journal
from gputide.controller.loop import Controller
from gputide.controller.ports import Ports, Runtime
from gputide.fabric.drivers.fixed import FixedFabric
from gputide.fabric.drivers.loader import open_driver
from gputide.insight.diagnosis.diagnose import diagnose_job
from gputide.insight.report.settings import ReportSettings
from gputide.insight.telemetry.recorder import Recorder
from gputide.lending.season import seed_history
from gputide.models.errors import BadDataError
from gputide.models.registry.versions import Registry
from gputide.runtime.topology import parallel_starts
from gputide.serving.api.access import metrics_keys
from gputide.serving.control import GatewayClient, RankerScaler
from gputide.traces.trace import read_seed
from gputide.training.export import export_in_a_child

P = ParamSpec("P")
T = TypeVar("T")

log = logging.getLogger(__name__)

_CHORES_S = 1
_READ_SEED_S = 10


class DefaultThreads(ThreadPoolExecutor):
    """Gives look-ups of host names threads of their own.

    asyncio makes them in the default pool, where calls on a hung shared folder can take every
    thread. No agent, gateway or chassis could then be reached by its name, and no GPU recalled.
    """

    def __init__(self) -> None:
        super().__init__(thread_name_prefix="files")
        self._look_ups = ThreadPoolExecutor(thread_name_prefix="names")

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        submit = self._look_ups.submit if fn is socket.getaddrinfo else super().submit
        return submit(fn, *args, **kwargs)


async def run_controller(plan: SitePlan, serve: Callable[[ASGIApp], Awaitable[None]]) -> None:
    """Runs until `serve` returns. A loop that fails takes the others down with it."""
    config, state = plan.config, plan.state
    asyncio.get_running_loop().set_default_executor(DefaultThreads())
    ReportSettings.of(config, plan.simulated).write(state)
    http = plan.http_client(state.gateway_token.read_text())
    ports = _ports(plan, http)
    workspaces = Workspaces(
        state, config, simulated=plan.simulated, export=export_in_a_child, diagnose=diagnose_job
    )
    controller = Controller(
        config,
        plan.pool,
        ports,
        {h.name: GatewayClient(http, h.gateway_url) for h in plan.hosts if h.gateway_url},
        database=open_journal(state)[0],  # The status names a loss.
        workspaces=workspaces,
        seed=await _seed(plan),
    )
    journal, routing = controller.journal, controller.routing
    recorder = Recorder(controller, state, simulated=plan.simulated)
    reporter = StatusReporter(plan, controller, recorder)
    tokens = read_token(state.admin_token), read_token(state.viewer_token)
    app = create_app(controller, reporter, recorder, state, *tokens, metrics_keys(config.api))

    await controller.recover()
    try:
        await run_all(
            serve(app),
            controller.run(),
            recorder.run(),
            every(_CHORES_S, partial(controller.cluster.poll_folder, reporter.read_registry)),
            every(_CHORES_S, ModelGuard(Registry(state.models), routing, journal).check),
            every(_CHORES_S, ModelUpkeep(state, journal, controller.jobs, routing).check),
        )
    finally:
        await ports.fabric.aclose()  # A chassis allows only a few sessions.


def _ports(plan: SitePlan, http: httpx.AsyncClient) -> Ports:
    agents, ray_token = plan.agents(http), plan.state.ray_token.read_text()
    rankers = RankerScaler(http, plan.cluster.address, plan.dashboard_url, ray_token)
    fabric = (
        open_driver(plan.chassis) if plan.chassis.moves_gpus else FixedFabric(plan.pool.at_home())
    )
    return Ports(fabric, agents, Runtime(agents, rankers, parallel_starts(plan)))


async def _seed(plan: SitePlan) -> dict[int, float]:
    """Reads the forecast's seed, or returns none if that fails.

    The file was checked when the site started. Losing it since must not stop recalls.
    """
    schedule = plan.config.schedule
    if path := plan.config.policy.forecast_seed:
        try:
            async with asyncio.timeout(_READ_SEED_S):
                trace = await asyncio.to_thread(read_seed, path, schedule.timezone)
            return seed_history(trace, time.time(), schedule.zone or UTC)
        except TimeoutError:
            log.error("the forecast starts without its seed: reading %s hangs", path)
        except BadDataError as error:
            log.error("the forecast starts without its seed: %s", error)
    return {}
