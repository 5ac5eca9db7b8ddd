"""One night on four fixed GPUs in two hosts: under `up`, and on two network namespaces."""

import contextlib
import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.programs import require_program
from tests.whole_site.harness import RunningSite, eventually
from tests.whole_site.installation import SETTINGS, FixedInstallation

pytestmark = pytest.mark.ray

JOBS = Path(__file__).with_name("loan_jobs")
HOMES = ["host-1", "host-1", "host-2", "host-2"]
UNTIL_TOLD_TO_GO = 'echo started; until [ -e "$GPUTIDE_RUN_DIR/go" ]; do sleep 0.2; done'


@contextlib.contextmanager
def under_up(folder):
    settings = [*SETTINGS, "policy.job_stop_s=20", "chassis.driver=none", "sim.hosts=2"]
    flags = ["--simulate", "--gpus=4", *(f"--set={each}" for each in settings)]
    with RunningSite(folder / "state", *flags) as site:
        yield site, folder / "state" / "jobs", []


@contextlib.contextmanager
def on_namespaces(folder):
    for program in ("redis-server", "openssl"):
        require_program(program)
    with (
        FixedInstallation(folder, "policy.job_stop_s=20", "training.max_steps=20") as site,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("GPUTIDE_API_KEY", (site.etc("host-1") / "server.keys").read_text())
        yield site, folder / "shared" / "jobs", site.flags("host-1")


class Night:
    def __init__(self, site, jobs):
        self.site, self.jobs, self.places = site, jobs, set()

    def submit(self, gpus, *command):
        flags = [f"--gpus={gpus}", f"--working-dir={JOBS}"]
        return self.site.json("jobs", "submit", *flags, then=["--", *command])["id"]

    def until(self, happened, what):
        def look():
            self.places.add(tuple(gpu["host"] for gpu in self.site.status()["gpus"]))
            for job in self.site.admin.get("/jobs").json()["jobs"]:
                assert job["state"] != "failed", self.site.log(job["id"])
            return happened()

        eventually(look, what)

    def found(self, job, name):
        return json.loads((self.jobs / job / "run" / f"{name}.json").read_text())


@pytest.fixture(scope="module", params=[under_up, on_namespaces])
def night(request, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp("fixed")) as (site, jobs, flags):
        night, seen = Night(site, jobs), SimpleNamespace()
        site.wait_until_all_serve()
        with site.shoppers(rps=5):
            small = [night.submit(1, "sh", "-c", UNTIL_TOLD_TO_GO) for _ in range(2)]
            night.until(lambda: all(site.log(job) for job in small), "both small jobs")
            seen.side_by_side = small, site.status()["gpus"]
            ray_train = night.submit(4, "python", "with_ray.py", "train")
            torchrun = night.submit(4, "torchrun", "ranks.py", "torchrun", "", "until-told")
            night.until(lambda: site.job(ray_train)["data_as_of"], "its data")
            for job in small:
                (jobs / job / "run" / "go").touch()
            night.until(lambda: site.job(ray_train)["state"] == "succeeded", "Ray Train")
            night.until(lambda: site.log(torchrun).count("says rank") == 4, "torchrun's ranks")
            seen.jobs = [site.json("jobs", "show", job) for job in (ray_train, torchrun)]
            surge = ["--rate=200", "--duration=8", "--min-attainment=0", "--shoppers=made-up"]
            seen.surge = site.json("loadtest", *surge, *flags)
            site.json("freeze")  # Or the job would get the GPUs again.
            night.until(lambda: site.status()["rankers"] == 4, "every GPU to serve")
        seen.history = site.admin.get("/history").json()["entries"]
        seen.ray = night.found(ray_train, "ray")
        seen.ranks = [
            [night.found(job, f"{name}-{rank}") for rank in range(4)]
            for job, name in ((ray_train, "train"), (torchrun, "torchrun"))
        ]
        seen.status, seen.places, seen.recalled = site.status(), night.places, site.job(torchrun)
    assert site.marker.processes() == []
    return seen


def test_two_small_jobs_run_at_once_and_leave_a_host_whole(night):
    jobs, gpus = night.side_by_side
    assert [gpu["job"] for gpu in gpus] == [*jobs, None, None]
    assert [gpu["use"] for gpu in gpus] == ["training", "training", "serving", "serving"]


def test_ray_train_and_torchrun_each_span_both_hosts(night):
    uuids = [gpu["uuid"] for gpu in night.status["gpus"]]
    for job, ranks in zip(night.jobs, night.ranks, strict=True):
        assert (job["hosts"], job["transport"]) == (["host-1", "host-2"], "sockets")
        assert [rank["total"] for rank in ranks] == [4] * 4
        given = {uuid for rank in ranks for uuid in rank["CUDA_VISIBLE_DEVICES"].split(",")}
        assert given == set(uuids)


def test_a_task_with_no_cpu_on_every_node_reaches_only_its_own_loan(night):
    nodes = night.ray["nodes"]
    assert len(nodes) == 2
    assert all(f"/{night.jobs[0]['id']}/" in node["GPUTIDE_RUN_DIR"] for node in nodes)
    assert night.status["ray_address"] not in {node["RAY_ADDRESS"] for node in nodes}


def test_a_surge_recalls_all_and_no_gpu_ever_changes_host(night):
    # The code depends on how far the load had risen at the turn that first saw it.
    last = [entry for entry in night.history if entry["action"] == "recall"][-1]
    assert last["code"] in ("surge", "load", "forecast")
    assert last["reason"].startswith("recall 4 GPUs: load ")
    assert night.surge["failed"] == 0
    assert "it stopped for the recall" in night.recalled["reason"]
    assert night.places == {tuple(HOMES)}
