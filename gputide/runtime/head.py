"""Runs Ray's head with the Serve applications, until the head dies."""

import asyncio
import contextlib
import logging
import time
from urllib.parse import urlsplit

from gputide.base.errors import GputideError
from gputide.base.logs.log import last_words
from gputide.base.logs.ray_folder import rotation_variables
from gputide.base.processes.kept import KeptProcess, python_module
from gputide.config.plan import SitePlan
from gputide.controller.cluster import ask_all
from gputide.controller.journal.database import open_database
from gputide.controller.journal.entries import Journal
from gputide.controller.journal.events import (
    Notice,
)
from gputide.fabric import ray_nodes, ray_process
from gputide.fabric.errors import AgentSilentError
from gputide.runtime.processes import RayFailedError, part_log

log = logging.getLogger(__name__)

_POLL_S = 0.2


def run_head(plan: SitePlan) -> None:
    cluster = plan.cluster
    if cluster.head_is_up():
        raise GputideError(
            f"something listens at {cluster.address} already; if it is `gputide head`, start the "
            "controller with --no-head, and otherwise choose another site.ray_port"
        )
    plan.deployed_marker.unlink(missing_ok=True)
    asyncio.run(_clear_the_old_cluster(plan))
    head_log = part_log(plan, "ray_head")
    head = ray_process.RayNode(
        ray_nodes.head_flags(cluster, urlsplit(plan.dashboard_url).port or 0),
        ray_nodes.head_environment(cluster) | rotation_variables(head_log.limits),
        folder=plan.deployed_marker.parent,
        log=head_log,
    )
    if problem := _deploy_serve(plan, head):
        _record_failed_start(plan, problem)
    else:
        plan.deployed_marker.touch()
        while not (problem := head.problem):
            time.sleep(_POLL_S)
    head.stop()
    raise RayFailedError(problem)


def _deploy_serve(plan: SitePlan, head: ray_process.RayNode) -> str | None:
    """Waits for the head, and creates the Serve applications. Returns what went wrong."""
    while not head.joined:
        if head.problem:
            return head.problem
        time.sleep(_POLL_S)
    deploying = KeptProcess(
        python_module("gputide.runtime.part", "deploy", str(plan.state.site_plan)),
        log=part_log(plan, "deploy"),
        cwd=plan.state.root,
        env=plan.cluster.environment(),
    )
    while deploying.exit_code is None and not head.problem:
        time.sleep(_POLL_S)
    if head.problem or not deploying.exit_code:
        return head.problem
    return f"Ray Serve did not start: {last_words(deploying.log, deploying.started_s)}"


def _record_failed_start(plan: SitePlan, cause: str) -> None:
    """Records the failure in the journal directly, as the controller may not run yet.

    A failure that repeats the last entry is left out.
    """
    if not plan.state.journal.exists():
        return
    reason = f"Ray's head did not start: {cause}"
    with (
        contextlib.suppress(GputideError),  # The controller reports a journal that does not open.
        contextlib.closing(open_database(plan.state.journal)) as database,
    ):
        journal = Journal(database)
        if reason not in [entry.reason for entry in journal.entries(limit=1)]:
            journal.record(Notice(action="start", code="start_failed", text=reason))


async def _clear_the_old_cluster(plan: SitePlan) -> None:
    """Has each host move its gateway off Ray and stop serving nodes, which cannot change heads."""
    is_first = not plan.deployed_marker.parent.exists()
    not_started = plan.roles.agents if is_first else ()
    if not (hosts := [host.name for host in plan.hosts if host.name not in not_started]):
        return
    async with plan.http_client() as http:
        agents = plan.agents(http)
        silent: set[str] = set()

        async def claim(host: str) -> None:
            try:
                await agents[host].claim()
            except AgentSilentError:
                silent.add(host)
                raise

        failures = await ask_all(map(claim, hosts))
        # A frozen host would keep the head waiting for minutes.
        failures += await ask_all(agents[host].leave_ray() for host in hosts if host not in silent)
        for failure in failures:
            log.warning("%s", failure)
