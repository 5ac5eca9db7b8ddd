"""Where jobs have a user of their own: `daemon` stands for gputide's, and `nobody` for theirs."""

import os
import stat
import tempfile
from pathlib import Path

import pytest

from gputide.base.logs.log import Limits, LogFolder
from gputide.base.processes.account import Account
from gputide.fabric.agent.host import Host
from gputide.fabric.agent.settings import AgentSettings
from gputide.fabric.packages import builds
from gputide.fabric.packages.messages import PackageRequest, Requirements
from gputide.fabric.ray_nodes import RayCluster
from gputide.fabric.staging.copies import JobNeeds
from gputide.fabric.staging.results import ResultSharer
from gputide.fabric.staging.stager import Stager
from tests.fabric.processes import wait_for

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user"),
]


@pytest.fixture
def folder():
    # A keeper may still be opening its log.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
        Path(name).chmod(0o1777)
        yield Path(name)


def host_with(folder, job_user):
    settings = AgentSettings(job_user=job_user, data_dirs=[folder / "disk"])
    cluster = RayCluster("127.0.0.10:1", folder / "ray.token", folder)
    logs = LogFolder(folder / "logs", Limits(10**6, 1), "host-1")
    return Host("host-1", "127.0.0.11", cluster, logs, Account.named("daemon"), settings=settings)


def build(folder, job_user):
    building = builds.builds_of(host_with(folder, job_user), folder / "jobs", folder / "state")
    wanted = {"job-1": PackageRequest(requirements=Requirements(lines=["mine"]), upload="1")}
    wait_for(lambda: building.keep(wanted))
    return building.keep(wanted)["job-1"]


def test_a_builder_is_the_jobs_user_and_has_no_secret_of_the_sites(folder, monkeypatch):
    # This Python may be root's alone, so a shell stands in for the builder.
    script = f"cd {folder}/disk/packages-* && env > seen"
    monkeypatch.setattr(builds, "python_module", lambda *_: ["sh", "-c", script])
    for name in ("GPUTIDE_STORE_URL", "AWS_SECRET_ACCESS_KEY", "PIP_INDEX_URL"):
        monkeypatch.setenv(name, "the agent's")
    assert "the builder exited with 0" in build(folder, "nobody").problem

    (seen,) = folder.glob("disk/*/seen")
    assert seen.owner() == "nobody"
    lines = seen.read_text().splitlines()
    inherited = [line for line in lines if line.endswith("=the agent's") or "ray.token" in line]
    assert inherited == ["PIP_INDEX_URL=the agent's"]


def test_a_host_without_that_user_builds_as_no_other(folder):
    assert "this host has no such user" in build(folder, "no-such-user").problem
    assert not (folder / "disk").exists()


def test_private_results_are_opened_to_the_group_once_their_job_has_ended(folder):
    host = host_with(folder, "nobody")
    (run := folder / "jobs/job-1/run").mkdir(parents=True)
    for path in (weights := run / "model.safetensors", outside := folder / "private"):
        path.touch(0o600)
        host.job_user.account.give(path)
    (run / "link").symlink_to(outside)
    log = host.logs.log("staging", "copier")
    sharer = ResultSharer(folder / "jobs", log, host.job_user.account, host.account)
    stager = Stager(folder / "jobs", [], None, share_results=sharer)

    stager.keep({"job-1": JobNeeds(data={})})
    stager.keep({})
    wait_for(lambda: stat.S_IMODE(weights.stat().st_mode) == 0o640)
    assert stat.S_IMODE(outside.stat().st_mode) == 0o600
