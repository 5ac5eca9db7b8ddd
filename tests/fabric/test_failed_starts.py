"""Ray nodes that start badly, with a shell script in the place of `ray start`."""

import shutil
import socket

import psutil
import pytest

from gputide.base.logs.log import Limits, LogFolder
from gputide.base.processes.kept import KeptProcess, Priority
from gputide.fabric import ray_nodes, ray_process
from gputide.fabric.agent.gateways import Gateways, GatewaySlot
from gputide.fabric.agent.host import Host
from gputide.fabric.agent.lease import RayLease, starves
from gputide.fabric.agent.messages import JobRequest, LeaseRequest
from gputide.fabric.ray_process import cause_of_death
from tests.fabric.processes import is_alive, wait_for
from tests.fabric.test_gateways import FakeHost
from tests.fabric.test_lease import loan

pytestmark = pytest.mark.slow

FATAL = "Timed out waiting for file metrics_agent_port"
# As Ray does, it waits on, and never collects the raylet.
RAYLET_DIES = f"""
    mkdir -p session_2026/logs; echo '[C] Check failed: {FATAL}' > session_2026/logs/raylet.err
    ../../raylet 0.1 & exec sleep 120"""
NEVER_JOINS = 'printf "%s\\n" "$@" > flags.new; mv flags.new flags; exec sleep 120'


@pytest.fixture
def host(tmp_path):
    (tmp_path / "raylet").symlink_to(shutil.which("sleep"))
    cluster = ray_nodes.RayCluster("127.0.0.10:1", tmp_path / "ray.token", tmp_path / "scratch")
    return Host("host-1", "127.0.0.11", cluster, LogFolder(tmp_path, Limits(5000, 1), "host-1"))


@pytest.fixture
def start(host, monkeypatch):
    leases = []

    def start(script, purpose="serving", *ranker_log):
        monkeypatch.setattr(ray_process, "python_module", lambda *args: ["sh", "-c", script, *args])
        request = LeaseRequest(purpose=purpose, gpus=["GPU-a"], cluster=loan())
        leases.append(RayLease(host, "lease", request, *ranker_log))
        return leases[-1]

    yield start
    for lease in leases:
        lease.end()


@pytest.mark.parametrize("joins", ["", "touch ray_current_cluster"])
def test_a_lease_is_dead_as_soon_as_its_raylet_is_and_says_why(start, joins):
    lease = start(joins + RAYLET_DIES)
    ray_start = psutil.Process(lease.status().pid)
    wait_for(lambda: lease.status().state == "dead")
    assert lease.status().problem == f"its raylet died: {FATAL}"
    wait_for(lambda: not is_alive(ray_start))


@pytest.mark.parametrize("before", ["", " An unexpected system state has occurred. Check failed: "])
def test_any_fatal_line_of_a_raylet_is_its_cause(tmp_path, before):
    (logs := tmp_path / "session_2026" / "logs").mkdir(parents=True)
    source = "[2026-11-02 06:09:36,899 C 2836 2836] (raylet) node_manager.cc:968:"
    (logs / "raylet.err").write_text(f"{source} {before}Marked as dead\n*** StackTrace ***\n")
    assert cause_of_death(tmp_path) == "its raylet died: Marked as dead"


def test_no_cause_is_read_through_a_link_that_a_job_put_in_its_nodes_folder(tmp_path):
    (session := tmp_path / "node" / "session_2026").mkdir(parents=True)
    (tmp_path / "raylet.err").write_text("Check failed: another node's")
    (session / "logs").symlink_to(tmp_path)
    assert "logged no cause" in cause_of_death(session.parent)


def test_a_lease_whose_ray_start_fails_gives_its_last_words(start):
    lease = start("echo no such head; exit 1")
    # On a busy machine, the status may have the exit code before it has the words.
    wait_for(lambda: lease.status().problem == "`ray start` exited with code 1: no such head")


def test_a_raylet_is_given_its_agents_ports_and_so_never_waits_for_them(start, host):
    start(NEVER_JOINS)
    wait_for((flags := host.cluster.scratch / "lease" / "flags").exists)
    given = dict(flag.partition("=")[::2] for flag in flags.read_text().splitlines())
    agents = (
        "dashboard-agent-grpc",
        "dashboard-agent-listen",
        "metrics-export",
        "runtime-env-agent",
    )
    ports = {int(given.get(f"--{agent}-port", 0)) for agent in agents}
    assert len(ports - {0}) == 4
    for port in ports:
        socket.create_server(("127.0.0.1", port)).close()


def test_a_lease_names_its_rankers_log_only_once_that_exists(start, tmp_path):
    lease = start(f"touch ray_current_cluster; {NEVER_JOINS}", "serving", tmp_path / "ranker.log")
    wait_for(lambda: lease.status().state == "ready")
    assert lease.status().log == tmp_path / "lease-lease.log"
    wait_for(lease.status().log.exists)  # Its keeper makes it on a thread.
    (tmp_path / "ranker.log").touch()
    wait_for(lambda: lease.status().log == tmp_path / "ranker.log")


def test_a_start_that_gets_no_cpu_is_raised_and_its_training_is_lowered_again(
    start, tmp_path, monkeypatch
):
    given = []
    monkeypatch.setattr(KeptProcess, "set_priority", lambda self, to: given.append((self.pid, to)))
    lease = start(NEVER_JOINS, "training")

    def of_the_node():
        return [priority for pid, priority in given if pid == lease.status().pid]

    wait_for(lambda: of_the_node() == [Priority.BACKGROUND, Priority.NORMAL])
    lease.start_job(JobRequest(command=["true"], cwd=tmp_path, log=tmp_path / "output.log"))
    wait_for(lambda: of_the_node()[2:] == [Priority.BACKGROUND])


def test_a_start_that_has_a_core_to_work_with_does_not_starve(monkeypatch):
    used_s, is_over = iter([4, 8]), iter([False, False, True])
    monkeypatch.setattr("gputide.fabric.agent.lease._cpu_seconds", lambda _: next(used_s))
    assert not starves(lambda: [1], lambda _: next(is_over))


def test_a_gateways_node_is_started_again_and_its_agent_tells_why(host, monkeypatch):
    monkeypatch.setattr(ray_process, "python_module", lambda *_: ["sh", "-c", RAYLET_DIES])
    fake, nodes = FakeHost(), []

    def start_node():
        folder = host.cluster.scratch / "gateway"
        nodes.append(
            host.start_node(
                folder, [], host.cluster.environment(), host.logs.log("node", "gateway")
            )
        )
        return nodes[-1]

    node, fallback = GatewaySlot("node", fake.node, start_node), fake.gateways._fallback
    fake.gateways = Gateways(node, fallback, lambda: True, lambda: fake.now_s)
    try:
        wait_for(lambda: fake.run_for(1) is not None and len(nodes) == 2)
    finally:
        node.stop()
    assert fake.gateways.failed_start.cause == f"its raylet died: {FATAL}"
