"""`init`, `doctor`, and what `controller` and `agent` refuse before they start anything."""

import asyncio
import itertools
import json
import random
import socket
import tomllib
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from gputide.config.loading import config_of, load_config, read_settings
from gputide.config.starter import hosts_in, render
from gputide.fabric.agent.messages import Preflight
from gputide.fabric.drivers import loader
from gputide.fabric.drivers.base import Gpu, Inventory
from gputide.fabric.simulator.app import create_app
from gputide.fabric.simulator.chassis import SimulatedChassis
from gputide.models.data.events.store import open_store
from gputide.runtime.checks import check_port, versions
from gputide.runtime.topology import gaps, pool_of
from gputide.tools.doctor import ask_agent

URL = "--url=http://127.0.0.1:1"
HOSTS = ["--host=host-1=127.0.0.11", "--host=host-2=127.0.0.12"]


@pytest.fixture(autouse=True)
def chassis(tmp_path, monkeypatch):
    chassis, open_driver = SimulatedChassis(3), loader.open_driver
    wire = httpx.ASGITransport(create_app(chassis, move_s=0))
    monkeypatch.setattr(loader, "open_driver", lambda settings: open_driver(settings, wire))
    monkeypatch.chdir(tmp_path)
    return chassis


def unused_ports(count):
    """Ports that are free on every loopback address of the site, and that stay so.

    They lie below those that the kernel hands out, which any other test may be given at any time.
    """
    lowest_given = int(Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()[0])
    addresses = ["127.0.0.1", "127.0.0.11", "127.0.0.12"]
    candidates = random.SystemRandom().sample(range(1024, lowest_given), 100)
    free = (p for p in candidates if all(check_port(ip, p, "").status == "ok" for ip in addresses))
    return list(itertools.islice(free, count))


@pytest.fixture
def config(gputide, tmp_path):
    """Of a whole site on loopback, whose ports are free."""
    open_store(tmp_path / "shared" / "events").close()
    ports = ["agent.port", "api.port", "site.ray_port", "site.ray_dashboard_port"]
    settings = [f"{key}={port}" for key, port in zip(ports, unused_ports(4), strict=True)]
    settings += ["site.control_address=127.0.0.10", "site.shared_dir=shared", "admin.port=0"]
    settings += ["chassis.simulated=true"]
    written = gputide("init", URL, *HOSTS, *(f"--set={each}" for each in settings), "--json")
    assert json.loads(written.stdout)["to_do"] == []
    return tmp_path / "gputide.toml"


def failures(run):
    checks = json.loads(run.stdout)["checks"]
    return {(c["where"], c["check"]): c for c in checks if c["status"] == "failed"}


def test_init_describes_what_the_chassis_lists_and_starts_in_shadow_mode(
    gputide, chassis, tmp_path
):
    run = gputide("init", URL, *HOSTS)
    written = load_config(tmp_path / "gputide.toml")
    assert [(gpu.uuid, gpu.home) for gpu in pool_of(written).gpus] == [
        (gpu.uuid, gpu.host) for gpu in chassis.gpus[:2]
    ]
    assert (written.policy.shadow, str(written.schedule.nightly)) == (True, "02:00:00")
    assert (written.simulated, written.slo.threshold_ms, written.policy.calm_s) == (False, 100, 600)
    assert "Left out: gpu-3, which is on host-3" in run.stdout
    assert "To do: site.control_address is not set" in run.stdout
    assert written.site.token_file.stat().st_mode & 0o777 == 0o600
    assert written.site.token_file.read_text() not in run.stdout


def test_init_asks_for_the_uuids_that_a_chassis_does_not_know():
    hosts, _ = hosts_in(Inventory((Gpu("DeviceBlock-41", None, "System 1"),), ("System 1",)), {})
    written = config_of(
        {"site.hosts": tomllib.loads(render({"site.ray_port": 1}, hosts))["site"]["hosts"]}
    )
    assert pool_of(written).gpus[0].in_chassis == "DeviceBlock-41"
    assert "site.hosts has no UUID for gpu-1" in " ".join(gaps(written))


def test_a_uuid_is_spelled_as_the_driver_spells_it():
    host = {"name": "a", "gpus": {"gpu-1": " 85593752-BD70-522E-87D0-17433F22F88D"}}
    (gpu,) = pool_of(config_of({"site.hosts": [host]})).gpus
    assert gpu.uuid == "GPU-85593752-bd70-522e-87d0-17433f22f88d"


def test_a_configured_gpu_is_not_detached_though_no_controller_answers(gputide, config, chassis):
    run = gputide("fabric", "detach", "gpu-1", f"--config={config}")
    assert (run.exit_code, chassis.gpus[0].host) == (1, "host-1")
    assert "is in site.hosts" in run.stderr


def test_every_example_in_the_written_file_works_once_its_hash_is_removed(gputide, tmp_path):
    gputide("init", URL)
    path = tmp_path / "gputide.toml"
    lines = path.read_text().splitlines()
    path.write_text("\n".join(line.removeprefix("# ") if " = " in line else line for line in lines))
    assert load_config(path).tls.scheme == "https"


def test_init_keeps_an_existing_file_and_secret_and_needs_no_chassis(gputide, tmp_path):
    gputide("init", URL)
    token = (tmp_path / "site.token").read_text()
    assert gputide("init", URL).exit_code == 2
    assert gputide("init", URL, "--force").exit_code == 0
    assert (tmp_path / "site.token").read_text() == token

    assert gputide("init", "--force").exit_code == 0
    written = config_of(read_settings(tmp_path / "gputide.toml", []))
    assert (written.site.hosts, written.simulated) == ((), False)


@pytest.mark.parametrize(
    ("host", "words"),
    [
        ("host-9=10.0.0.9", "the chassis has no host host-9"),
        ("10.0.0.9", "is not NAME=ADDRESS"),
        ("host-1=gpu1.shop.example", "should be an IPv4 address"),
        ("host-1=127.0.0.1", "Ray would use another address"),
    ],
)
def test_init_refuses_a_host_that_cannot_work(gputide, tmp_path, host, words):
    run = gputide("init", URL, f"--host={host}")
    assert (run.exit_code, words in run.stderr) == (2, True)
    assert list(tmp_path.iterdir()) == []


def test_doctor_names_each_fault_with_its_fix(gputide, config, chassis):
    doctor = ["doctor", f"--config={config}", "--json"]
    assert failures(gputide(*doctor)).keys() == {("this machine", "store")}

    chassis.gpus[0].host = "host-3"
    (config.parent / "server.keys").write_text("short")
    with socket.create_server(("127.0.0.1", load_config(config).site.ray_port)):
        run = gputide(*doctor)
    found = failures(run)
    assert run.exit_code == 1
    assert "gputide fabric detach" in found["chassis", "ownership"]["fix"]
    assert "`ss -ltnp" in found["this machine", "ports"]["fix"]
    assert "line 1 is not a key" in found["this machine", "secrets"]["detail"]


def test_doctor_passes_a_machine_that_has_only_to_simulate(gputide, state_dir):
    run = gputide(
        "doctor", "--set=chassis.simulated=true", "--set=api.port=0", "--set=admin.port=0"
    )
    assert (run.exit_code, state_dir.exists()) == (0, False)


def test_doctor_fails_a_short_token_and_plain_http_off_loopback(gputide, state_dir):
    state_dir.mkdir()
    (state_dir / "admin.token").write_text("abc")
    found = failures(gputide("doctor", "--set=admin.address=0.0.0.0", "--json"))
    assert "has 3 characters" in found["this machine", "secrets"]["detail"]
    assert "tls.allow_plain_http" in found["this machine", "tls"]["fix"]


def test_doctor_names_a_signing_secret_that_every_user_can_read(gputide, tmp_path):
    (secret := tmp_path / "user-token.secrets").write_text("s" * 32)
    secret.chmod(0o644)
    run = gputide("doctor", f"--set=api.user_token_secret_file={secret}")
    assert f"chmod o-rw {secret}" in run.stdout


def test_a_host_with_another_time_or_another_ray_fails():
    async def preflight():
        return Preflight(findings=[], versions=versions() | {"ray": "2.0"})

    async def status():
        return SimpleNamespace(time=1003)

    agent = SimpleNamespace(preflight=preflight, status=status)
    _, clock, version = asyncio.run(ask_agent(agent, clock=lambda: 1000))
    assert (clock.status, clock.detail) == ("failed", "its clock is 3.0 s from this machine's")
    assert (version.status, version.detail[:16]) == ("failed", "ray is 2.0 there")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["agent"], "could be host-1 or host-2; say which with --host"),
        (["agent", "--host=host-7"], "there is no host 'host-7'"),
        (["agent", "--host=host-1", "--set=chassis.simulated=false"], "must not run as root"),
        (["controller"], "several hosts cannot share SQLite"),
        (["controller", "--set=site.token_file="], "the site needs a token"),
        (["controller", "--set=site.training_host=host-5"], "give one of host-1, host-2"),
        (["controller", "--set=site.shared_dir=unmounted"], "mount it on every host"),
        (["controller", "--set=tls.cert_file=a", "--set=tls.key_file=b"], "not a PEM certificate"),
        (["up", "--gpus=2"], "the config gives the GPUs"),
        (["up", "--simulate", "--set=chassis.simulated=false"], "set chassis.simulated = true"),
        (["controller", "--set=api.address=0.0.0.0"], "listens on its host's address"),
        (["demo"], "leave out the site's config"),
    ],
)
def test_a_part_that_cannot_work_says_why_and_does_not_start(gputide, config, arguments, words):
    run = gputide(*arguments, f"--config={config}")
    assert (run.exit_code, words in run.stderr) == (2, True), run.stderr


def test_data_is_never_left_behind_when_a_site_turns_to_a_shared_folder(gputide, config, state_dir):
    (state_dir / "models" / "v1").mkdir(parents=True)
    run = gputide("controller", f"--config={config}")
    assert f"mv {state_dir / 'models'} {config.parent / 'shared'}" in run.stderr


def test_a_store_in_the_environment_stays_out_of_the_config_file(gputide, tmp_path, monkeypatch):
    monkeypatch.setenv("GPUTIDE_STORE_URL", "redis://:hunter2@127.0.0.1:1")
    assert gputide("init", URL).exit_code == 0
    assert "hunter2" not in (tmp_path / "gputide.toml").read_text()
    assert "hunter2" in load_config(tmp_path / "gputide.toml").store.url


def test_a_password_in_an_argument_is_warned_of_and_not_repeated(gputide):
    run = gputide("status", "--set=store.url=redis://:hunter2@127.0.0.1:1")
    assert "GPUTIDE_STORE_URL" in run.stderr
    assert "hunter2" not in run.output
