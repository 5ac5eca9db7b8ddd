"""Jobs and faults on one real 2-GPU site. Nothing here asserts latency."""

import json
import os
import re
import signal
from pathlib import Path

import pytest

from tests.site.harness import RunningSite, eventually

pytestmark = pytest.mark.ray

EXAMPLES = Path(__file__).parents[2] / "examples"

REPORT = """
import json, os, pyarrow.parquet, models
events = pyarrow.parquet.read_table(os.environ["GPUTIDE_DATA_DIR"])
seen = {"own": models.OWN, "users": "late-visitor" in events["user_id"].to_pylist()}
print(json.dumps(seen | dict(os.environ)))
raise SystemExit(3)
"""


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    flags = ["--gpus=2", "--set=policy.calm_s=5", "--set=slo.threshold_ms=2000"]
    flags += ["--set=policy.trial_s=1", "--set=policy.job_stop_s=8", "--set=sim.move_s=2"]
    with RunningSite(tmp_path_factory.mktemp("site") / "state", *flags) as site:
        yield site


@pytest.fixture
def site(running):
    running.wait_until_all_serve()
    yield running
    assert running.violations() == []


def test_a_command_gets_both_gpus_its_own_folder_and_the_days_events(site, tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "models" / "__init__.py").write_text("OWN = True")
    (tmp_path / "report.py").write_text(REPORT)
    event = {"user_id": "late-visitor", "item_id": "synthetic-item-0001"}
    site.shop.post("/v1/events", json={"events": [event]}).raise_for_status()

    with site.shoppers(rps=5) as replies:
        flags = ["--gpus=2:2", f"--working-dir={tmp_path}", "--wait", "--json"]
        run = site.run("jobs", "submit", *flags, "--", "python", "report.py")
        site.wait_until_all_serve()

    job = json.loads(run.stdout)
    assert (run.returncode, job["state"], job["exit_code"]) == (1, "failed", 3)
    seen = json.loads(site.run("jobs", "logs", job["id"]).stdout)
    assert (seen["own"], seen["users"], seen["HOME"]) == (True, True, os.environ["HOME"])
    assert (seen["GPUTIDE_NUM_GPUS"], seen["GPUTIDE_USE_GPU"]) == ("2", "0")
    uuids = {gpu["uuid"] for gpu in site.status()["gpus"]}
    assert set(seen["CUDA_VISIBLE_DEVICES"].split(",")) == uuids
    assert {"gpu", "cpu"} <= {reply["source"] for reply in replies}


def test_a_rush_recalls_a_ray_train_job_which_saves_and_is_queued_again(site):
    flags = ["--gpus=2", f"--working-dir={EXAMPLES}"]
    command = ["--", "python", "train_on_a_loan.py", "100000000"]
    job = site.json("jobs", "submit", *flags, then=command)["id"]
    eventually(lambda: "From step 0, with 2 workers" in site.log(job), "the job to train")
    status = site.status()
    assert status["rankers"] == 0
    assert {(gpu["host"], gpu["use"]) for gpu in status["gpus"]} == {("host-2", "training")}

    rush = site.json("loadtest", "--rate=60", "--duration=8")
    eventually(lambda: site.job(job)["state"] == "queued", "the recall")
    assert site.json("jobs", "cancel", job)["state"] == "cancelled"
    site.wait_until_all_serve()

    assert rush["failed"] == 0
    assert re.search(r"Saved at step \d+", site.log(job))
    recalls = [e for e in site.json("history")["entries"] if e["action"] == "recall"]
    assert (recalls[-1]["code"], recalls[-1]["job_id"]) in {
        ("forecast", job),
        ("load", job),
        ("surge", job),
    }


def test_shoppers_are_served_while_ray_dies_in_a_loan_and_the_controller_in_a_move(site, tmp_path):
    before = {role: site.pid(role) for role in ("controller", "simulator", "ray_head", "gateway")}
    with site.shoppers(rps=5) as replies:
        flags = ["--gpus=2", f"--working-dir={tmp_path}"]
        job = site.json("jobs", "submit", *flags, then=["--", "sleep", "1000"])["id"]
        eventually(lambda: site.job(job)["state"] == "running", "the job to start")
        os.kill(before["ray_head"], signal.SIGKILL)
        eventually(lambda: site.status()["gpus"][0]["step"] in ("detach", "attach"), "the recall")
        os.kill(before["controller"], signal.SIGKILL)
        os.kill(before["simulator"], signal.SIGKILL)
        eventually(lambda: site.run("status").returncode == 0, "a new controller")
        assert site.job(job)["state"] == "queued"
        site.json("jobs", "cancel", job)
        site.wait_until_all_serve()
        eventually(lambda: not site.status()["problems"], "Serve's gateway")
        eventually(lambda: replies[-1]["source"] == "gpu", "an answer from a ranker")

    assert [gpu["host"] for gpu in site.status()["gpus"]] == ["host-1", "host-2"]
    assert not any(site.pid(role) == pid for role, pid in before.items())
    assert "standing in" in (site.state_dir / "logs" / "gateway-host-1.log").read_text()


def test_an_operator_recalls_a_job_that_ignores_it_and_then_moves_a_gpu(site, tmp_path):
    job = site.json("jobs", "submit", f"--working-dir={tmp_path}", then=["--", "sleep", "1000"])[
        "id"
    ]
    with site.shoppers(rps=5):
        eventually(lambda: site.job(job)["state"] == "running", "the job to start")
        assert site.json("recall", "--wait", "--reason=a drill")["reason"] == "a drill"
        status = site.status()
        assert (status["rankers"], status["decision"]["code"]) == (2, "freeze")
        assert "was killed" in str(site.json("history"))
        assert status["measured"]["gateway_rps"] > 0

        site.json("gpus", "cordon", "gpu-1")
        site.json("gpus", "move", "gpu-1", "host-2", "--wait")
        moved = site.json("gpus", "list")["gpus"][0]
        assert (moved["host"], moved["use"], moved["cordoned"]) == ("host-2", "serving", True)
    site.json("jobs", "cancel", job)
    assert [each["kind"] for each in site.json("unfreeze")["ended"]] == ["recall"]


def test_a_job_that_can_never_fit_is_refused_at_once(site):
    run = site.run("jobs", "submit", "--gpus=3:4", "--", "true")
    assert run.returncode == 2
    assert "at most 2" in run.stderr


def test_a_crash_of_up_leaves_no_process_behind(running):
    assert len(running.marker.processes()) > 10
    running.stop(signal.SIGKILL)
    eventually(lambda: not running.marker.processes(), "every process to end")
    assert running.run("status").returncode == 1
