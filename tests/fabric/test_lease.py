"""Real leases and their jobs, with a shell script standing in for `ray start`."""

import os
import resource
import shutil
from pathlib import Path

import psutil
import pytest

from gputide.base.errors import HostError
from gputide.base.logs.log import Limits, LogFolder
from gputide.fabric import ray_nodes, ray_process
from gputide.fabric.agent.host import Host
from gputide.fabric.agent.lease import RayLease
from gputide.fabric.agent.messages import JobRequest, LeaseRequest, LoanCluster
from tests.fabric.processes import is_alive, wait_for

RAY_START = 'printf "%s\\n" "$@" > flags; env > env; touch ray_current_cluster; exec sleep 120'
UNTIL_TOLD = 'env; until [ -e "$GPUTIDE_STOP_FILE" ]; do sleep 0.02; done; exit 5'


@pytest.fixture
def host(tmp_path, monkeypatch):
    monkeypatch.setattr(ray_process, "python_module", lambda *args: ["sh", "-c", RAY_START, *args])
    monkeypatch.setenv("HOME", str(tmp_path / "real-home"))
    monkeypatch.setenv("GPUTIDE_TOKEN", "the operator's")
    cluster = ray_nodes.RayCluster("127.0.0.10:1", tmp_path / "ray.token", tmp_path / "scratch")
    logs = LogFolder(tmp_path / "logs", Limits(5000, 1), "host-1")
    return Host("host-1", "127.0.0.11", cluster, logs)


def loan(head_address=None, **other_hosts):
    gpus_by_host = {"host-1": 1, **other_hosts}
    return LoanCluster(token="the loan's", gpus_by_host=gpus_by_host, head_address=head_address)


@pytest.fixture
def start(host):
    leases = []

    def start(name="lease", **request):
        if request["purpose"] == "training":
            request.setdefault("cluster", loan())
        leases.append(RayLease(host, name, LeaseRequest(**request)))
        wait_for(lambda: leases[-1].status().state == "ready")
        return leases[-1]

    yield start
    for lease in leases:
        lease.end()


def job(folder, script):
    (folder / "output.log").touch()  # For a test to poll.
    return JobRequest(command=["sh", "-c", script], cwd=folder, log=folder / "output.log")


def lines(path):
    return set(path.read_text().splitlines())


def values(path):
    """The variables or the flags that a script has written down."""
    return dict(line.partition("=")[::2] for line in lines(path))


def test_a_serving_lease_offers_only_its_own_resource_and_is_dead_with_its_node(host, start):
    lease, folder = start(purpose="serving", gpus=["GPU-a"]), host.cluster.scratch / "lease"
    assert {'--resources={"GPU-a": 1}', "--num-gpus=0", "--num-cpus=0"} <= lines(folder / "flags")
    assert {"CUDA_VISIBLE_DEVICES=GPU-a", "RAY_ROTATION_MAX_BYTES=5000"} <= lines(folder / "env")

    psutil.Process(lease.status().pid).kill()
    wait_for(lambda: lease.status().state == "dead")
    (left := folder / "session_2026" / "logs").mkdir(parents=True)
    (left / "raylet.out").write_bytes(bytes(5001))
    lease.end()
    wait_for(lambda: not any(left.iterdir()))


def test_a_job_gets_its_gpus_and_its_real_home_and_is_told_to_stop(host, start, tmp_path):
    ray_nodes.head_environment(host.cluster)  # The head's home must not spread.
    given = {"env": {"GPUTIDE_NUM_GPUS": "2"}, "folder": tmp_path, "user_env": {"OWN": "yes"}}
    lease = start(purpose="training", gpus=["GPU-a", "GPU-b"], **given)
    lease.start_job(job(tmp_path, UNTIL_TOLD))
    lease.start_job(job(tmp_path, "exit 9"))  # A repeated request starts no twin.
    assert lease.status().job_exit_code is None

    lease.ask_job_to_stop()
    assert wait_for(lambda: lease.status().job_exit_code) == 5
    assert lease.status().job_told_to_stop
    assert "--num-gpus=2" in lines(lease.folder / "flags")
    # A keeper may be root, so the submitter's variables must come after it.
    assert "OWN=yes" in lines(tmp_path / "output.log")
    assert "OWN=yes" not in lines(lease.folder / "env")
    # Ray's workers inherit the node's environment.
    for environment in map(lines, (tmp_path / "output.log", lease.folder / "env")):
        assert environment >= {
            f"HOME={tmp_path / 'real-home'}",
            "CUDA_VISIBLE_DEVICES=GPU-a,GPU-b",
            "GPUTIDE_NUM_GPUS=2",
            f"RAY_ADDRESS={lease.status().address}",
        }
        assert "GPUTIDE_TOKEN=the operator's" not in environment


def test_workers_their_children_and_the_job_work_but_rays_own_processes_do_not(
    start, tmp_path, monkeypatch
):
    script = f"""
        (exec -a ray::DashboardAgent sleep 120) & (exec -a ray::IDLE sleep 120) &
        (exec -a ray::Worker sh -c 'sleep 120 & echo $$ $! > {tmp_path}/workers; wait') &
        {RAY_START}"""
    monkeypatch.setattr(ray_process, "python_module", lambda *args: ["bash", "-c", script, *args])
    (tmp_path / "workers").touch()
    lease = start(purpose="training", gpus=["GPU-a"])
    lease.start_job(job(tmp_path, "echo $$; exec sleep 120"))
    said = [wait_for((tmp_path / name).read_text) for name in ("workers", "output.log")]
    assert set(lease.working_pids()) == set(map(int, "".join(said).split()))
    wait_for(lambda: len(lease.pids()) == 6)  # The shell may not have reaped `touch` yet.


def test_a_lease_ends_with_its_job_and_leaves_no_file(host, start, tmp_path):
    lease = start(purpose="training", gpus=["GPU-a"])
    lease.start_job(job(tmp_path, "echo $$; exec sleep 120"))
    pids = int(wait_for((tmp_path / "output.log").read_text)), lease.status().pid
    processes = [psutil.Process(pid) for pid in pids]
    lease.ask_job_to_stop()
    lease.end()
    assert not any(map(is_alive, processes))
    wait_for(lambda: not any(host.cluster.scratch.iterdir()))


def test_a_killed_jobs_temporary_files_go_but_what_torch_has_compiled_stays(
    start, tmp_path, monkeypatch
):
    monkeypatch.delenv("TMPDIR", raising=False)
    monkeypatch.delenv("TORCHINDUCTOR_CACHE_DIR", raising=False)
    attempts = [start(f"job-{n}", purpose="training", gpus=[f"GPU-{n}"]) for n in (1, 2)]
    first, second = (values(lease.folder / "env") for lease in attempts)
    attempts[0].start_job(job(tmp_path, "mktemp; exec sleep 120"))
    file = Path(wait_for((tmp_path / "output.log").read_text).strip())
    assert file.exists()
    attempts[0].end()
    wait_for(lambda: not file.exists())
    assert file.parent == Path(first["TMPDIR"])
    assert first["TORCHINDUCTOR_CACHE_DIR"] == second["TORCHINDUCTOR_CACHE_DIR"]


def test_a_job_may_lock_all_the_memory_that_its_agent_can_allow(start, tmp_path):
    before = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (0, before[1]))
    try:
        lease = start(purpose="training", gpus=["GPU-a"], cluster=loan(other=1))
        lease.start_job(job(tmp_path, "echo $$; exec sleep 120"))
    finally:
        resource.setrlimit(resource.RLIMIT_MEMLOCK, before)
    for pid in (lease.status().pid, int(wait_for((tmp_path / "output.log").read_text))):
        soft, hard = resource.prlimit(pid, resource.RLIMIT_MEMLOCK)
        assert soft == hard != 0


def test_an_agent_removes_what_a_killed_one_left_but_not_another_hosts_lease(host, start):
    folder = start(purpose="training", gpus=["GPU-a"]).folder.parent
    other = shutil.copytree(folder, folder.with_name("tother"))
    (other / "of-host-1").rename(other / "of-host-2")
    Host("host-2", "127.0.0.12", host.cluster, host.logs)
    wait_for(lambda: not other.exists())
    assert (folder / "token").exists()


def test_only_the_newest_logs_of_ended_leases_stay(host, start):
    long_running = start("job-1", purpose="training", gpus=["GPU-a"]).status().log
    wait_for(long_running.exists)
    os.utime(long_running, (0, 0))
    for number in range(2, 30):
        for suffix in ("log", "log.1"):
            (log := host.logs.path / f"lease-job-{number}.{suffix}").touch()
            os.utime(log, (number, number))
    start("job-29", purpose="training", gpus=["GPU-b"]).end()
    kept = {"lease-job-1.log"} | {
        f"lease-job-{n}.log{r}" for n in range(10, 30) for r in ("", ".1")
    }
    wait_for(lambda: {log.name for log in host.logs.path.iterdir()} == kept)


def test_each_loan_has_a_head_a_token_and_a_folder_of_its_own_and_none_of_the_sites(host, start):
    leases = [start(f"job-{n}", purpose="training", gpus=[f"GPU-{n}"]) for n in (1, 2)]
    assert len({lease.status().address for lease in leases}) == 2
    for lease in leases:
        flags, env = values(lease.folder / "flags"), values(lease.folder / "env")
        # Though the site's Ray is not on 127.0.0.1, a loan that lies on one host is.
        assert lease.status().address == f"127.0.0.1:{flags['--port']}" == env["RAY_ADDRESS"]
        assert Path(env["RAY_AUTH_TOKEN_PATH"]).read_text() == "the loan's"
        assert Path(flags["--loan-head-home"], "ray_bootstrap_config.yaml").exists()
        assert not {host.cluster.address, str(host.cluster.token_path)} & {*env.values()}


def test_a_lease_that_joins_runs_no_command_but_tells_its_workers_to_stop(start, tmp_path):
    lease = start(purpose="training", gpus=["GPU-a"], cluster=loan("127.0.0.12:7", other=1))
    flags, env = values(lease.folder / "flags"), values(lease.folder / "env")
    assert (flags["--address"], flags["--node-ip-address"]) == ("127.0.0.12:7", "127.0.0.11")
    assert (env["GLOO_SOCKET_IFNAME"], env["NCCL_SOCKET_IFNAME"]) == ("lo", "=lo")
    assert lease.status().address is None
    with pytest.raises(HostError, match="starts in the lease that has its loan's head"):
        lease.start_job(job(tmp_path, "true"))
    assert not Path(env["GPUTIDE_STOP_FILE"]).exists()
    lease.ask_job_to_stop()
    assert Path(env["GPUTIDE_STOP_FILE"]).exists()


# As NCCL would, it logs to the file if there is one.
NCCL = """
    line='vm:1:1 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[0] [send] via NET/IB/0/GDRDMA'
    if [ "$NCCL_DEBUG_FILE" ]; then echo "$line" > "$NCCL_DEBUG_FILE"; else echo "$line"; fi"""


@pytest.mark.parametrize("own", [{}, {"NCCL_DEBUG": "INFO"}])
def test_a_lease_tells_nccls_transport_whose_lines_reach_only_a_job_that_asks(start, tmp_path, own):
    lease = start(purpose="training", gpus=["GPU-a"], cluster=loan(other=1), user_env=own)
    (lease.folder / "session_2026" / "logs").mkdir(parents=True)
    (lease.folder / "session_latest").symlink_to("session_2026")
    assert lease.status().transport is None
    lease.start_job(job(tmp_path, NCCL))
    assert wait_for(lambda: lease.status().transport) == "rdma"
    assert ("NCCL INFO" in (tmp_path / "output.log").read_text()) == bool(own)
