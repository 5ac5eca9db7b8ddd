"""What a job, and its Ray workers, can and cannot get at."""

import os
import pwd
import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import pytest

from gputide.api.jobs import Job
from gputide.base.errors import GputideError, HostError
from gputide.base.logs.log import Limits, LogFolder
from gputide.base.processes.account import Account
from gputide.config.loading import load_config
from gputide.config.state import StateFolder
from gputide.fabric import ray_nodes, ray_process
from gputide.fabric.agent.host import Host
from gputide.fabric.agent.lease import RayLease
from gputide.fabric.staging.copies import StagedCopy
from gputide.runtime.checks import preflight
from gputide.runtime.layout import run_folder
from tests.controller.fakes import EventlessWorkspaces
from tests.fabric.processes import wait_for
from tests.fabric.test_lease import RAY_START, host, job, lines, loan, start  # noqa: F401

pytestmark = pytest.mark.slow

SITE = """
[agent]
user = "daemon"
[site]
training_host = "host-1"
[[site.hosts]]
name = "host-1"
address = "10.0.0.11"
gpus = { gpu-1 = "GPU-a" }
"""
LIMITS = Limits(10**6, 1)


def test_cloud_credentials_reach_a_job_only_through_its_own_variables(
    start,  # noqa: F811
    tmp_path,
    monkeypatch,
):
    secrets = ["AWS_SECRET_ACCESS_KEY", "AWS_ACCESS_KEY_ID", "AWS_SESSION_TOKEN"]
    secrets += ["AZURE_CLIENT_SECRET", "GOOGLE_APPLICATION_CREDENTIALS", "GPUTIDE_STORE_URL"]
    harmless = ["AWS_REGION", "AWS_CA_BUNDLE", "NCCL_DEBUG", "HF_TOKEN"]
    for name in (*secrets, *harmless):
        monkeypatch.setenv(name, "the agent's")
    own = {"AWS_ACCESS_KEY_ID": "the job's"}
    lease = start(purpose="training", gpus=["GPU-a"], folder=tmp_path, user_env=own)
    lease.start_job(job(tmp_path, "env"))
    wait_for(lambda: lease.status().job_exit_code == 0)

    for file in (tmp_path / "output.log", lease.folder / "env"):
        inherited = {line.split("=")[0] for line in lines(file) if line.endswith("=the agent's")}
        assert inherited == {*harmless}
    assert "AWS_ACCESS_KEY_ID=the job's" in lines(tmp_path / "output.log")


def test_nor_do_they_reach_the_sites_own_nodes(
    host,  # noqa: F811
    monkeypatch,
):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "the site's")
    monkeypatch.setenv("AWS_CA_BUNDLE", "ca.crt")
    head = ray_nodes.head_environment(host.cluster)
    for variables in (head, ray_nodes.serving_environment(host.cluster, LIMITS)):
        assert variables.keys() & {"AWS_SECRET_ACCESS_KEY", "AWS_CA_BUNDLE"} == {"AWS_CA_BUNDLE"}


class Installation:
    """One host after the install steps, with `daemon` for gputide and `nobody` for jobs."""

    def __init__(self, folder, scratch):
        self.folder, self.account = folder, Account.named("daemon")
        (folder / "gputide.toml").write_text(SITE)
        self.state = StateFolder(folder / "control", folder / "shared")
        config = load_config(folder / "gputide.toml", [])
        self.workspaces = EventlessWorkspaces(self.state, config)
        token = folder / "agent" / "run" / "ray.token"
        cluster = ray_nodes.RayCluster("127.0.0.10:1", token, scratch)
        logs = LogFolder(folder / "agent" / "logs", LIMITS, "host-1")
        self.host = Host("host-1", "127.0.0.11", cluster, logs, self.account)

    def job(self, command):
        sizes = {"min_gpus": 1, "max_gpus": 1, "submitted": datetime.now(UTC)}
        return Job(id="job-1", state="queued", reason="", command=command, **sizes)

    def lease(self, job):
        request = self.workspaces.lease(job, ["GPU-a"], loan(), StagedCopy(state="ready"))
        return RayLease(self.host, job.id, request)

    def run(self, script):
        """Returns the job's output, and the user of its Ray node."""
        job = self.job(["sh", "-c", script])
        with self.host.account.acting():
            self.state.create()
            (self.state.events).mkdir(exist_ok=True)
            (self.state.events / "events.sqlite").write_text("events")
            self.workspaces.prepare(job)
        lease = self.lease(job)
        try:
            wait_for(lambda: lease.status().state == "ready")
            lease.start_job(self.workspaces.launch(job))
            wait_for(lambda: lease.status().job_exit_code is not None)
            node_user = (lease.folder / "env").owner()
        finally:
            lease.end()
        return (self.state.jobs / "job-1" / "output.log").read_text().splitlines(), node_user


@pytest.fixture
def install(monkeypatch):
    if os.geteuid():
        pytest.skip("only root can become another user")
    monkeypatch.setattr(ray_process, "python_module", lambda *args: ["sh", "-c", RAY_START, *args])
    daemon, nobody = Account.named("daemon"), Account.named("nobody")
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).chmod(0o755)
        for each, gid in (("etc", daemon.gid), ("control", daemon.gid), ("shared", nobody.gid)):
            (folder / each).mkdir(0o750)
            os.chown(folder / each, daemon.uid, gid)
        (folder / "etc" / "server.keys").write_text("a key")
        (agent := StateFolder(folder / "agent")).create()

        if subprocess.call(["test", "-x", sys.executable], user="nobody"):
            # This Python lies in root's home folder, so `env` takes the job to its own.
            way_in = ["env", f"--chdir={folder}/shared/jobs/job-1/code"]
            monkeypatch.setattr("gputide.fabric.agent.job.python_module", lambda _: way_in)

        def install(users):
            look_up = pwd.getpwnam
            monkeypatch.setattr(pwd, "getpwnam", lambda name: look_up(users.get(name, name)))
            return Installation(folder, (agent.run / "ray").resolve())

        with run_folder(agent, "the site's token", daemon, LIMITS):
            yield install


def test_a_job_and_its_node_have_a_user_who_reads_no_secret_but_has_all_that_it_needs(install):
    site = install({"gputide-job": "nobody"})
    closed = ["etc/server.keys", "agent/run/gateway.token", "shared/events/events.sqlite"]
    closed.append("agent/run/ray.token")
    retraining = site.lease(site.job(None))
    output, node_user = site.run(f"""
        id -un
        for file in {" ".join(closed)}; do test -r {site.folder}/$file && echo reads $file; done
        test -x {retraining.folder.parent} && echo enters a retraining
        test -w {site.state.models} && echo writes models
        test -w .. && echo writes beside its log
        test -w "$GPUTIDE_DATA_DIR" && echo writes its data
        cat "$GPUTIDE_DATA_DIR/events.parquet" > "$GPUTIDE_RUN_DIR/result"
        mkdir in-its-folder "$RAY_TMPDIR"
        rm "$(mktemp)"
        cat "$RAY_AUTH_TOKEN_PATH"
    """)
    retraining.end()
    assert output == ["nobody", "the loan's"]
    assert node_user == "nobody"
    with site.host.account.acting():
        assert (site.state.jobs / "job-1/run/result").read_text() == "the morning's events"


def test_a_site_without_that_user_retrains_and_tells_a_submitter_the_step_to_take(install):
    site = install({"gputide-job": "no-such-user"})
    step = r"no such user; add it on every host as docs/install\.md says"
    with pytest.raises(GputideError, match=step):
        site.workspaces.prepare(site.job(["true"]))
    with pytest.raises(HostError, match=step):
        site.lease(site.job(["true"]))

    site.workspaces.prepare(retraining := site.job(None))
    lease = site.lease(retraining)
    wait_for(lambda: lease.status().state == "ready")
    node_user = (lease.folder / "env").owner()
    lease.end()
    assert node_user == "daemon"


def test_doctor_tells_whether_the_jobs_user_is_there_and_what_it_can_read(install, monkeypatch):
    site = install({"gputide-job": "nobody"})
    monkeypatch.setattr(sys, "executable", "/bin/sh")  # This Python may be root's alone.
    keys = site.folder / "etc" / "server.keys"

    def finding(*settings):
        settings += (f"api.server_key_file={keys}", f"site.shared_dir={site.state.shared}")
        config = load_config(site.folder / "gputide.toml", ["chassis.simulated=true", *settings])
        [found] = [f for f in preflight(config, "host-1").findings if f.check == "job-user"]
        return found.status, found.detail

    assert finding()[0] == "ok"
    assert finding("agent.job_user=absent") == (
        "failed",
        "agent.job_user is 'absent', but this host has no such user",
    )
    keys.parent.chmod(0o755)
    assert finding() == ("warning", f"jobs run as gputide-job, who can read {keys}")
    os.chown(site.state.shared, -1, 0)
    assert finding() == ("failed", f"gputide-job cannot reach {site.state.shared}")
