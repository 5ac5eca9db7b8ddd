"""A lend and a recall on plain `up`."""

import importlib.util
import json

import pytest

pytestmark = pytest.mark.ray

# The SLO is out of reach, so that a busy machine changes no decision.
SETTINGS = ["--set=policy.calm_s=3", "--set=policy.trial_s=1", "--set=slo.threshold_ms=5000"]

JOB = """
import json, os, pathlib, time
import torch
from gputide import job

device = "cuda" if os.environ["GPUTIDE_USE_GPU"] == "1" else "cpu"
total = torch.ones(8, device=device).sum().item()
seen = {"device": device, "total": total, "visible": os.environ["CUDA_VISIBLE_DEVICES"]}
pathlib.Path(os.environ["GPUTIDE_RUN_DIR"], "seen.json").write_text(json.dumps(seen))
print("Computing", flush=True)
while not job.should_stop():
    time.sleep(0.1)
print("Saved", flush=True)
"""


def lend_and_recall(site, project):
    """Lends one GPU to a job and takes it back, with shoppers served. Returns what the job saw."""
    from tests.whole_site.harness import eventually

    project.mkdir()
    (project / "compute.py").write_text(JOB)
    site.wait_until_all_serve()
    homes = {gpu["uuid"]: gpu["host"] for gpu in site.status()["gpus"]}
    with site.shoppers(rps=5) as replies:
        eventually(
            lambda: site.recommend(user_id="synthetic-user-0001")["source"] == "gpu", "a GPU"
        )
        flags = ["--gpus=1", f"--working-dir={project}"]
        job = site.json("jobs", "submit", *flags, then=["--", "python", "compute.py"])["id"]

        def computes():
            assert site.job(job)["state"] != "failed", site.log(job)
            return "Computing" in site.log(job)

        eventually(computes, "the job to compute")
        (lent,) = [gpu for gpu in site.status()["gpus"] if gpu["use"] == "training"]
        site.json("recall", "--wait")
        site.wait_until_all_serve()
        recalled = len(replies)
        eventually(lambda: "gpu" in [reply["source"] for reply in replies[recalled:]], "a GPU")

    seen = json.loads((site.state_dir / "jobs" / job / "run" / "seen.json").read_text())
    assert (seen["visible"], seen["total"]) == (lent["uuid"], 8)
    assert lent["host"] == homes[lent["uuid"]]
    assert (site.job(job)["state"], "Saved" in site.log(job)) == ("queued", True)
    return seen


def test_plain_up_serves_on_the_gpus_lends_one_and_recalls_it(gpus, tmp_path):
    if not importlib.util.find_spec("ray"):
        pytest.skip("Ray is not installed")
    from tests.whole_site.harness import RunningSite

    with RunningSite(tmp_path / "state", *SETTINGS) as site:
        status = site.status()
        assert not status["simulated"]
        assert [gpu["uuid"] for gpu in status["gpus"]] == [gpu.uuid for gpu in gpus]
        assert lend_and_recall(site, tmp_path / "project")["device"] == "cuda"
