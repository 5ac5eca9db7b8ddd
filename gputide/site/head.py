"""Runs Ray's head with the Serve applications, until the head dies."""

import asyncio
import logging
import time
from urllib.parse import urlsplit

from gputide.controller.claim import ask_all
from gputide.errors import GputideError
from gputide.fabric import ray_nodes
from gputide.fabric.logs.ray_folder import rotation_variables
from gputide.fabric.processes.kept import KeptProcess, python_module
from gputide.site.logs import part_log
from gputide.site.plan import SitePlan

log = logging.getLogger(__name__)


def run_head(plan: SitePlan) -> None:
    cluster, state = plan.cluster, plan.state
    if cluster.head_is_up():
        raise GputideError(
            f"something listens at {cluster.address} already; if it is `gputide head`, start the "
            "controller with --no-head, and otherwise choose another site.ray_port"
        )
    plan.deployed_marker.unlink(missing_ok=True)
    asyncio.run(_clear_the_old_cluster(plan))
    head_log = part_log(plan, "ray_head")
    head = ray_nodes.RayNode(
        ray_nodes.head_flags(cluster, urlsplit(plan.dashboard_url).port or 0),
        ray_nodes.head_environment(cluster) | rotation_variables(head_log.limits),
        folder=plan.deployed_marker.parent,
        log=head_log,
    )
    while not head.joined and head.exit_code is None:
        time.sleep(0.1)
    deploying = KeptProcess(
        python_module("gputide.site.part", "deploy", str(state.site_plan)),
        log=part_log(plan, "deploy"),
        cwd=state.root,
        env=cluster.environment(),
    )
    while head.exit_code is None:
        if deploying.exit_code:
            raise GputideError(f"Ray Serve did not start; see {deploying.log}")
        if deploying.exit_code == 0 and not plan.deployed_marker.exists():
            plan.deployed_marker.touch()
        time.sleep(0.2)
    raise GputideError(f"Ray's head exited with code {head.exit_code}")


async def _clear_the_old_cluster(plan: SitePlan) -> None:
    """Nodes cannot change heads, so each host first moves its gateway off Ray and stops them."""
    is_first = not plan.deployed_marker.parent.exists()
    not_started = plan.roles.agents if is_first else ()
    if not (hosts := [host.name for host in plan.hosts if host.name not in not_started]):
        return
    async with plan.http_client() as http:
        agents = plan.agents(http)
        await ask_all(agents[host].claim() for host in hosts)
        for failure in await ask_all(agents[host].leave_ray() for host in hosts):
            log.warning("%s", failure)
