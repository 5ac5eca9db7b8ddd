"""One real Ray node, whose agent starts as slowly as on a machine with no CPU to spare."""

import contextlib
import tempfile
from pathlib import Path

import psutil
import pytest

from gputide.config.credentials import new_token
from gputide.fabric import ray_nodes, ray_process
from gputide.runtime.sockets import free_ports
from tests.whole_site.harness import eventually

pytestmark = pytest.mark.ray


def freeze_the_agent(node):
    for pid in node.pids():
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            if any(word.endswith("dashboard/agent.py") for word in process.cmdline()[:3]):
                process.suspend()
                return process
    return None


def test_a_node_joins_without_waiting_for_its_agent(tmp_path):
    (token := tmp_path / "ray.token").write_text(new_token())
    port, dashboard_port = free_ports("127.0.0.1", 2)
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:  # Short enough for Ray's sockets.
        cluster = ray_nodes.RayCluster(f"127.0.0.1:{port}", token, Path(scratch))
        node = ray_process.RayNode(
            [*ray_nodes.head_flags(cluster, dashboard_port), "--include-dashboard=false"],
            ray_nodes.head_environment(cluster),
            folder=cluster.scratch / "head",
            log=tmp_path / "head.log",
        )
        try:
            raylet = eventually(lambda: freeze_the_agent(node), "the agent").parent()
            eventually(lambda: node.joined or raylet.status() == psutil.STATUS_ZOMBIE, "the start")
            assert node.joined
        finally:
            node.stop()
