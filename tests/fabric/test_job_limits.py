"""A job cannot use up its host's disk or memory, and no disk holds up its end."""

import os
import signal
import sys
from types import SimpleNamespace

import psutil
import pytest

from gputide.controller.jobs.failures import last_error
from gputide.fabric.agent.messages import JobRequest
from tests.fabric.processes import is_alive, wait_for
from tests.fabric.test_lease import RAY_START, UNTIL_TOLD, host, job, start  # noqa: F401

pytestmark = pytest.mark.slow

MB = 10**6
# Holds some MB in each of some processes: their own, or the same pages in all of them.
HOLD = """
import mmap, os, sys, time
megabytes, processes, shared = map(int, sys.argv[1:])
memory = mmap.mmap(-1, megabytes * 10**6, mmap.MAP_SHARED if shared else mmap.MAP_PRIVATE)
for _ in range(processes - 1):
    if not os.fork():
        break
for page in range(0, len(memory), 4096):
    memory[page] = 1
print("holding", flush=True)
while not os.path.exists(os.environ["GPUTIDE_STOP_FILE"]):
    time.sleep(0.05)
"""


@pytest.fixture
def lease(start):  # noqa: F811
    return start(purpose="training", gpus=["GPU-a"])


def exit_code(lease):
    wait_for(lambda: lease.status().job_exit_code is not None)
    return lease.status().job_exit_code


def test_a_flood_of_output_keeps_its_start_and_its_end(lease, tmp_path):
    lease.start_job(job(tmp_path, "echo first; seq 100000; echo ValueError: last; exit 3"))
    assert exit_code(lease) == 3

    assert sum(file.stat().st_size for file in tmp_path.glob("output.log*")) <= 15_000
    assert (tmp_path / "output.log").read_text().startswith("first\n1\n2\n")
    assert last_error(tmp_path / "output.log").endswith("99999\n100000\nValueError: last")


def test_rays_copy_of_a_workers_output_is_bounded_while_it_is_open(lease, tmp_path):
    (logs := lease.folder / "session_2026" / "logs").mkdir(parents=True)
    (elsewhere := tmp_path / "elsewhere").write_bytes(bytes(6000))
    (logs / "a-link").symlink_to(elsewhere)
    (logs / "a-hard-link").hardlink_to(elsewhere)
    (logs / "small.out").write_text("kept")
    with (logs / "worker.out").open("ab", buffering=0) as worker:
        worker.write(bytes(6000))
        lease.start_job(job(tmp_path, UNTIL_TOLD))
        wait_for(lambda: not (logs / "worker.out").stat().st_size)
    assert (elsewhere.stat().st_size, (logs / "small.out").read_text()) == (6000, "kept")


def test_a_job_whose_log_is_on_a_full_disk_runs_on_and_can_be_stopped(lease, tmp_path):
    request = job(tmp_path, f"set -e; seq 100000; touch printed; {UNTIL_TOLD}")
    request.log.unlink()
    request.log.symlink_to("/dev/full")
    lease.start_job(request)
    wait_for(lambda: (tmp_path / "printed").exists() or lease.status().job_exit_code)
    lease.ask_job_to_stop()
    assert exit_code(lease) == 5


def test_a_job_whose_log_hangs_starts_and_is_killed(lease, tmp_path):
    request = job(tmp_path, "echo hello; echo $$ > pid; exec sleep 120")
    request.log.unlink()
    os.mkfifo(request.log)  # Opening it waits for a reader, and none comes.
    (tmp_path / "pid").touch()
    lease.start_job(request)
    process = psutil.Process(int(wait_for((tmp_path / "pid").read_text)))
    keeper = process.parent()
    lease.end()

    assert (is_alive(process), lease.status().job_exit_code) == (False, 128 + signal.SIGTERM)
    assert is_alive(keeper), "the lease's end waited for the log"
    keeper.kill()


def test_the_kernel_kills_a_job_first(lease, tmp_path):
    lease.start_job(job(tmp_path, "cat /proc/self/oom_score_adj"))
    assert exit_code(lease) == 0
    assert (tmp_path / "output.log").read_text() == "1000\n"


class Memory:
    """A host of 400 MB, as `psutil` tells it."""

    def __init__(self):
        self.available = 100 * MB
        self.looks = 0

    def __call__(self):
        self.looks += 1
        return SimpleNamespace(total=400 * MB, available=self.available)


@pytest.fixture
def memory(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", memory := Memory())
    return memory


def holding(folder, megabytes, processes, *, shared=False):
    command = [sys.executable, "-c", HOLD, *map(str, (megabytes, processes, int(shared)))]
    return JobRequest(command=command, cwd=folder, log=folder / "output.log")


def test_a_job_that_takes_most_of_its_hosts_memory_dies_and_its_lease_says_why(
    lease, memory, tmp_path
):
    lease.start_job(holding(tmp_path, 200, processes=2))
    assert exit_code(lease) == 128 + signal.SIGKILL
    status = lease.status()
    assert status.state == "ready"
    assert status.job_killed_for.endswith("of memory, and agent.job_memory_gb allows 0.36 GB")


def test_pages_that_a_jobs_processes_share_count_once(lease, memory, tmp_path):
    (log := tmp_path / "output.log").touch()
    lease.start_job(holding(tmp_path, 150, processes=4, shared=True))
    wait_for(lambda: log.read_text().count("holding") == 4)
    looks = memory.looks
    wait_for(lambda: memory.looks > looks + 1 or lease.status().job_exit_code)
    assert lease.status().job_exit_code is None

    memory.available = 5 * MB
    assert exit_code(lease) == 128 + signal.SIGKILL
    assert lease.status().job_killed_for.startswith("its host had only 0.01 GB of memory left")


def test_when_the_host_runs_out_only_the_largest_job_dies(start, memory, tmp_path):  # noqa: F811
    leases = {size: start(f"job-{size}", purpose="training", gpus=[]) for size in (20, 80, 40)}
    for size, lease in leases.items():
        (tmp_path / str(size)).mkdir()
        (log := tmp_path / str(size) / "output.log").touch()
        lease.start_job(holding(log.parent, size, processes=1))
        wait_for(log.read_text)
    memory.available = 5 * MB
    assert exit_code(leases[80]) == 128 + signal.SIGKILL
    memory.available, looks = 100 * MB, memory.looks
    wait_for(lambda: memory.looks > looks)
    assert [leases[size].status().job_exit_code for size in (20, 40)] == [None, None]


def test_ray_never_picks_what_serves_when_memory_runs_out(start, host):  # noqa: F811
    start(purpose="serving", gpus=["GPU-a"])
    variables = (host.cluster.scratch / "lease" / "env").read_text().splitlines()
    assert {"RAY_memory_monitor_refresh_ms=0", "RAY_worker_oom_score_adjustment=0"} <= {*variables}
