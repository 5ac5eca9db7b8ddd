"""Two loans with real Ray and torch, on two simulated hosts with no controller.

One has two GPUs on host-1 and one on host-2. The other has one on host-1, and its own packages.
"""

import json
import os
import site
import subprocess
import sys
import tempfile
import venv
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from gputide.base.logs.log import Limits, LogFolder
from gputide.config.credentials import new_token
from gputide.fabric import ray_nodes, ray_process
from gputide.fabric.agent.host import Host
from gputide.fabric.agent.lease import RayLease
from gputide.fabric.agent.messages import JobRequest, LeaseRequest, LoanCluster
from gputide.recording.step_files import FOLDER
from gputide.runtime.sockets import free_ports
from tests.whole_site.harness import eventually

pytestmark = pytest.mark.ray

JOBS = Path(__file__).with_name("loan_jobs")
SPANNING = """
    python with_ray.py train
    export EXPORTED=yes
    python -m torch.distributed.run --nproc-per-node=$GPUTIDE_NUM_GPUS ranks.py module "" fail
    echo "torchrun exited with $?"
    torchrun --standalone ranks.py torchrun "$GPUTIDE_DATA_DIR" until-told
"""
BESIDE = """
    set -e
    python with_ray.py data
    torchrun --no-python python -c 'import own_package'
    echo 'import own_package' > "$GPUTIDE_RUN_DIR/script.py"; torchrun "$GPUTIDE_RUN_DIR/script.py"
"""
ASK_THE_HEAD = """
import sys
from ray._raylet import GcsClient
from ray.exceptions import AuthenticationError
for address in sys.argv[1:]:
    try:
        GcsClient(address=address).get_all_node_info(timeout=60)
        print("admitted")
    except AuthenticationError:
        print("refused")
"""


class Loan:
    """What the controller does for a loan."""

    def __init__(self, folder, gpus_by_host, **request):
        self.run, self.log, self.leases = folder / "run", folder / "output.log", []
        self.run.mkdir(parents=True)
        self.log.touch()
        self._folder, self._gpus, self._request = folder, gpus_by_host, request
        counts = {host: len(gpus) for host, gpus in gpus_by_host.items()}
        self.cluster = LoanCluster(token=new_token(), gpus_by_host=counts)

    def start_lease(self, host):
        head = self.leases[0].status().address if self.leases else None
        gpus = self._gpus[host.name]
        env = {
            "GPUTIDE_NUM_GPUS": str(sum(self.cluster.gpus_by_host.values())),
            "GPUTIDE_USE_GPU": "0",
            "GPUTIDE_DATA_DIR": f"/data-of-{host.name}",
            "GPUTIDE_RUN_DIR": str(self.run),
            "PET_NPROC_PER_NODE": str(len(gpus)),
            "PYTHONUNBUFFERED": "1",
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        cluster = self.cluster.model_copy(update={"head_address": head})
        request = LeaseRequest(
            purpose="training", gpus=gpus, cluster=cluster, env=env, folder=JOBS, **self._request
        )
        self.leases.append(lease := RayLease(host, self._folder.name, request))
        eventually(lambda: lease.status().state != "starting", "the lease")
        assert lease.status().state == "ready", lease.status().problem

    def start_job(self, script):
        self.leases[0].start_job(JobRequest(command=["sh", "-c", script], cwd=JOBS, log=self.log))

    def has_ended(self):
        return self.leases[0].status().job_exit_code is not None

    def found(self, name):
        assert (self.run / f"{name}.json").exists(), self.log.read_text()
        return json.loads((self.run / f"{name}.json").read_text())


def own_packages(folder):
    """An environment with one package of its own, and then this one's."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "own_package.py").write_text("VALUE = 1")
    (packages / "ours.pth").write_text(
        f"import site; site.addsitedir({site.getsitepackages()[0]!r})"
    )
    return folder


def answers(cluster, *addresses):
    command = [sys.executable, "-c", ASK_THE_HEAD, *addresses]
    done = subprocess.run(command, env=cluster.environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [line for line in done.stdout.splitlines() if line in ("admitted", "refused")]


@pytest.fixture(scope="module")
def loans(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loans")
    (token := folder / "ray.token").write_text(new_token())
    port, dashboard_port = free_ports("127.0.0.1", 2)
    gpus = {"host-1": ["GPU-a", "GPU-b"], "host-2": ["GPU-c"]}
    spanning = Loan(folder / "job-1", gpus, user_env={"OWN": "yes"})
    beside = Loan(folder / "job-2", {"host-1": ["GPU-d"]}, venv=own_packages(folder / "venv"))
    with tempfile.TemporaryDirectory(prefix="gputide-", dir="/tmp") as scratch:
        cluster = ray_nodes.RayCluster(f"127.0.0.1:{port}", token, Path(scratch))
        first, second = (
            Host(name, f"127.0.0.1{name[-1]}", cluster, LogFolder(folder, Limits(10**7, 1), name))
            for name in gpus
        )
        head = ray_process.RayNode(
            [*ray_nodes.head_flags(cluster, dashboard_port), "--include-dashboard=false"],
            ray_nodes.head_environment(cluster),
            folder=cluster.scratch / "head",
            log=folder / "head.log",
        )
        try:
            for loan, host in ((spanning, first), (spanning, second), (beside, first)):
                loan.start_lease(host)
            eventually(lambda: head.joined, "the site's head")
            spanning.start_job(SPANNING)
            beside.start_job(BESIDE)
            yield SimpleNamespace(spanning=spanning, beside=beside, site=cluster, folder=folder)
        finally:
            for lease in (*spanning.leases, *beside.leases):
                lease.end()
            head.stop()
            eventually(lambda: not any(cluster.scratch.glob("t*/token")), "their folders to go")


@pytest.fixture(scope="module")
def spanning(loans):
    """Its job has ended, after only the second host was told to stop it."""
    loan = loans.spanning
    eventually(lambda: (loan.run / "ray.json").exists() or loan.has_ended(), "Ray Train")
    eventually(lambda: any(loan.run.glob(f"{FOLDER}/*rank-2*")) or loan.has_ended(), "its steps")
    loan.leases[1].ask_job_to_stop()
    eventually(loan.has_ended, "the job to stop")
    return loan


@pytest.fixture(scope="module")
def beside(loans):
    eventually(loans.beside.has_ended, "the second job")
    return loans.beside


def test_a_token_opens_only_its_own_cluster(loans):
    heads = [loans.site.address]
    heads += [loan.leases[0].status().address for loan in (loans.spanning, loans.beside)]
    (token := loans.folder / "loan.token").write_text(loans.spanning.cluster.token)
    as_the_job = ray_nodes.RayCluster(heads[1], token, loans.site.scratch)
    assert answers(loans.site, *heads) == ["admitted", "refused", "refused"]
    assert answers(as_the_job, *heads) == ["refused", "admitted", "refused"]


def test_a_task_with_no_cpu_on_every_node_reaches_only_its_own_loan(spanning, beside):
    for loan, gpus in ((spanning, ["GPU-a,GPU-b", "GPU-c"]), (beside, ["GPU-d"])):
        found = loan.found("ray")
        assert sorted(node["CUDA_VISIBLE_DEVICES"] for node in found["nodes"]) == gpus
        assert {node["HOME"] for node in found["nodes"]} == {os.environ["HOME"]}
        assert found["in_state_api"] == len(gpus)


def test_ray_train_spans_the_hosts_and_each_worker_has_its_own_hosts_data(spanning):
    ranks = [spanning.found(f"train-{rank}") for rank in range(3)]
    assert {(rank["total"], rank["OWN"]) for rank in ranks} == {(3, "yes")}
    assert {rank["data"] for rank in ranks} == {"/data-of-host-1", "/data-of-host-2"}
    assert spanning.leases[0].status().transport == "sockets"


def test_torchrun_in_a_script_has_a_rank_on_each_gpu_and_all_stop_together(spanning):
    ranks = [spanning.found(f"torchrun-{rank}") for rank in range(3)]
    assert [(rank["CUDA_VISIBLE_DEVICES"], rank["LOCAL_RANK"], rank["data"]) for rank in ranks] == [
        ("GPU-a,GPU-b", "0", "/data-of-host-1"),
        ("GPU-a,GPU-b", "1", "/data-of-host-1"),
        ("GPU-c", "0", "/data-of-host-2"),
    ]
    assert {(rank["total"], rank["OWN"], rank["EXPORTED"]) for rank in ranks} == {(3, "yes", "yes")}
    assert "torchrun says rank 2" in spanning.log.read_text()
    assert len(list(spanning.run.glob(f"{FOLDER}/*-of-3.jsonl"))) == 3
    assert spanning.leases[0].status().job_exit_code == 0


def test_a_rank_that_fails_on_another_host_fails_torchrun_and_says_why(spanning):
    assert spanning.found("module-2")["total"] == 3
    assert "ValueError: the last rank fails" in spanning.log.read_text()
    assert "torchrun exited with 1" in spanning.log.read_text()


def test_ray_data_holds_200_mb_and_workers_and_torchrun_have_the_jobs_packages(beside):
    found = beside.found("ray")
    assert found["store"] > found["total"] == 200 * 10**6
    assert beside.leases[0].status().job_exit_code == 0, beside.log.read_text()


def test_the_loans_nodes_listen_on_loopback_alone(spanning, beside):
    pids = {pid for lease in (*spanning.leases, *beside.leases) for pid in lease.pids()}
    sockets = [each for each in psutil.net_connections("tcp") if each.pid in pids]
    listening = {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN}
    assert {ip.removeprefix("::ffff:") for ip in listening} == {"127.0.0.1"}
