"""Sites whose GPUs stay in their hosts: simulated by `up`, or described by `site.hosts`."""

import json
import os
import pwd
from pathlib import Path

import pytest

from gputide.base.errors import HostError, UsageError
from gputide.config.loading import config_of, load_config
from gputide.config.plan import Roles, SitePlan
from gputide.fabric.hardware import discovery
from gputide.fabric.hardware.simulated import Gauges, SimulatedFixedHardware
from gputide.runtime import topology
from gputide.runtime.layout import agent_account
from tests.cli.test_installing import unused_ports
from tests.fabric.fake_gpus import Card, FakeGpus

UP = ["up", "--simulate", "--port=0", "--admin-port=0"]
FIXED = "--set=chassis.driver=none"

pytestmark = pytest.mark.usefixtures("plans")


@pytest.mark.parametrize(
    ("gpus", "hosts", "homes"), [(4, 2, "1122"), (5, 3, "11223"), (3, 3, "123"), (2, "", "11")]
)
def test_simulated_gpus_are_spread_over_the_hosts_with_no_chassis(
    gputide, plans, gpus, hosts, homes
):
    gputide(*UP, f"--gpus={gpus}", FIXED, f"--set=sim.hosts={hosts}")
    (plan,) = plans
    assert [gpu.home for gpu in plan.pool.gpus] == [f"host-{number}" for number in homes]
    assert plan.roles.agents == tuple(f"host-{number}" for number in dict.fromkeys(homes))
    assert (plan.pool.training_host, plan.roles.simulator, plan.chassis_url) == (None, False, "")
    assert plan.simulated


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (["--set=sim.hosts=2"], "add --set chassis.driver=none"),
        ([FIXED, "--set=sim.hosts=5"], "each host needs a GPU, and there are only 4"),
        ([FIXED, "--set=sim.gateways=2"], "the site has 1 host; lower it or raise sim.hosts"),
    ],
)
def test_hosts_that_cannot_be_simulated_are_refused(gputide, settings, words):
    run = gputide(*UP, "--gpus=4", *settings)
    assert (run.exit_code, words in run.stderr) == (2, True), run.stderr


@pytest.mark.parametrize("command", [["list"], ["detach", "gpu-1"], ["attach", "gpu-1", "host-1"]])
def test_the_fabric_commands_say_that_there_is_no_chassis(gputide, command):
    run = gputide("fabric", *command, FIXED)
    assert (run.exit_code, "this site has no chassis" in run.stderr) == (2, True)


def test_a_simulated_fixed_host_has_its_own_gpus_and_never_releases_one():
    times = iter([0, 5])
    hardware = SimulatedFixedHardware(["GPU-a"], Gauges(dict, clock=lambda: next(times)))
    hardware.claim("GPU-a")
    (reading,) = hardware.readings()
    assert (reading.uuid, reading.simulated, reading.link_width) == ("GPU-a", True, 16)
    with pytest.raises(HostError, match="does not see GPU-b"):
        hardware.admit("GPU-b")
    with pytest.raises(HostError, match="never released"):
        hardware.release("GPU-a")
    assert hardware.visible_gpus() == ["GPU-a"]


@pytest.fixture
def init(gputide, tmp_path, monkeypatch):
    """Writes the config of two hosts on loopback, the first of which is the control host too."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "shared").mkdir()
    (tmp_path / "a.txt").write_text(
        "".join(f"GPU {n}: NVIDIA L4 (UUID: {Card(n).uuid})\n" for n in (1, 2))
    )
    fake = FakeGpus(tmp_path / "root", Card(3), Card(4), Card(5))
    monkeypatch.setattr(discovery, "Machine", lambda: fake.machine)
    hosts = ["--host=a=127.0.0.11", "--host=b=127.0.0.12"]
    settings = ["--set=site.control_address=127.0.0.11", "--set=site.shared_dir=shared"]
    keys = ["agent.port", "api.port", "admin.port", "site.ray_port", "site.ray_dashboard_port"]
    settings += [f"--set={key}={port}" for key, port in zip(keys, unused_ports(5), strict=True)]
    return lambda *flags: gputide("init", "--driver=none", *hosts, *settings, "--json", *flags)


def test_init_takes_each_hosts_gpus_from_its_listing_or_from_nvml(init):
    assert json.loads(init("--gpus=a=a.txt").stdout)["to_do"] == []
    written = load_config(Path("gputide.toml"))
    pool = topology.pool_of(written)
    assert [(gpu.id, gpu.uuid, gpu.home) for gpu in pool.gpus] == [
        (f"gpu-{n}", Card(n).uuid, home) for n, home in enumerate("aabbb", 1)
    ]
    assert (pool.training_host, written.simulated, written.agent.user) == (None, False, "gputide")
    assert "username" not in Path("gputide.toml").read_text()


def test_a_count_leaves_real_uuids_to_fill_in(init):
    (to_do,) = json.loads(init("--gpus=a=2").stdout)["to_do"]
    assert to_do.startswith("site.hosts has no UUID for gpu-1, gpu-2;")


def test_a_simulated_site_of_fixed_gpus_starts_from_inits_config_with_no_simulator(
    init, gputide, plans
):
    written = init("--gpus=a=2", "--gpus=b=2", "--set=chassis.simulated=true")
    assert json.loads(written.stdout)["to_do"] == []
    assert gputide("up", "--config=gputide.toml").exit_code == 0
    (plan,) = plans
    assert plan.roles == Roles(controller=True, head=True, agents=("a", "b"))
    assert len({gpu.uuid for gpu in plan.pool.gpus}) == 4
    checks = json.loads(gputide("doctor", "--config=gputide.toml", "--json").stdout)["checks"]
    assert [each["status"] for each in checks if each["check"] == "config"] == ["ok"]
    assert {each["where"] for each in checks} == {"this machine", "a", "b"}


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--gpus=c=2", "for a host that --host names"),
        ("--gpus=a=none.txt", "cannot read none.txt"),
        ("--gpus=a=/dev/null", "names no GPU by its UUID"),
        ("--gpus=a=17", "up to 16"),
        ("--set=chassis.simulated=true", "the GPUs of a are not known"),
        ("--url=http://127.0.0.1:1", "there is no chassis; leave out --url"),
        ("--set=site.training_host=a", "leave out site.training_host"),
    ],
)
def test_init_refuses_what_cannot_describe_fixed_gpus(init, flag, words):
    run = init(flag)
    assert (run.exit_code, words in run.stderr) == (2, True), run.stderr
    assert not Path("gputide.toml").exists()


def described(**settings):
    """Two machines with three GPUs and one."""
    hosts = [
        {"name": "a", "address": "192.0.2.1", "gpus": {f"g{n}": Card(n).uuid for n in (1, 2, 3)}},
        {"name": "b", "address": "192.0.2.2", "gpus": {"g4": Card(4).uuid}},
    ]
    given = {key.replace("_", ".", 1): value for key, value in settings.items()}
    return config_of({"site.hosts": hosts, "chassis.driver": "none", **given})


def test_the_settings_of_a_chassis_contradict_a_site_with_none():
    gaps = " ".join(topology.gaps(described(site_training_host="a", chassis_url="http://a")))
    assert 'site.training_host is a, but chassis.driver is "none"' in gaps
    assert 'chassis.url is set, but chassis.driver is "none"' in gaps
    assert "chassis" not in " ".join(topology.gaps(described()))


@pytest.mark.parametrize(("simulated", "starts"), [(False, 3), (True, 2)])
def test_rankers_start_two_at_a_time_on_each_machine(simulated, starts):
    config = described(chassis_simulated=simulated)
    plan = SitePlan.model_construct(
        config=config, chassis=config.chassis, pool=topology.pool_of(config)
    )
    assert topology.parallel_starts(plan) == starts


@pytest.mark.parametrize(
    ("settings", "refusal"),
    [
        ({"agent_job_user": "nobody"}, None),
        ({}, "only root can run jobs as agent.job_user, gputide-job, who cannot read"),
        ({"agent_user": "daemon"}, "only root can run Ray as agent.user, daemon"),
        ({"agent_job_user": "nobody", "chassis_driver": "h3"}, "must be root, for hot-plug"),
    ],
)
def test_an_agent_needs_root_only_to_switch_users_or_to_hot_plug(monkeypatch, settings, refusal):
    monkeypatch.setattr(os, "geteuid", lambda: pwd.getpwnam("nobody").pw_uid)
    config = described(**{"agent_user": "nobody"} | settings)
    if refusal:
        with pytest.raises(UsageError, match=refusal):
            agent_account(config)
    else:
        assert agent_account(config) is None
