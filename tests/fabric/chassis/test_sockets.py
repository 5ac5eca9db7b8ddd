"""Simulated hosts, the real driver and the commands, against the simulator on a real socket."""

import contextlib
import hashlib
import itertools
import json
import socket
import ssl
import subprocess
import threading
from types import SimpleNamespace

import httpx
import pytest
import trustme
import typer
from typer.testing import CliRunner

from gputide.base.errors import HostError, UsageError
from gputide.cli import fabric
from gputide.cli.common import Context, add_command
from gputide.cli.simulator import check_address, simulator
from gputide.config.state import StateFolder
from gputide.fabric.drivers.credentials import PASSWORD_VARIABLE, trust
from gputide.fabric.errors import HeldError
from gputide.fabric.hardware.simulated import DeviceFiles, Gauges, SimulatedHardware
from gputide.fabric.simulator.app import create_app, create_server
from gputide.fabric.simulator.chassis import SimulatedChassis
from gputide.fabric.simulator.options import SimulatorOptions
from gputide.fabric.telemetry.work import Counters
from gputide.runtime.layout import lock_state
from gputide.runtime.sockets import listen
from tests.fabric.chassis.wire import ONE, TWO

LOGIN = ("admin", "secret")


@contextlib.contextmanager
def serving(app, certificate):
    server = create_server(app, certificate)
    with listen("127.0.0.1") as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"https://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "own")
    chassis = SimulatedChassis(2)
    with serving(create_app(chassis, 0, SimulatorOptions(login=LOGIN)), folder / "own") as url:
        yield SimpleNamespace(chassis=chassis, url=url, ca_file=folder / "ca.pem")


@pytest.fixture(autouse=True)
def _as_new(served):
    served.chassis.violations.clear()
    for gpu, host in zip(served.chassis.gpus, served.chassis.hosts, strict=True):
        gpu.host, gpu.held = host, False


@pytest.fixture
def dead_url():
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{not_listening.getsockname()[1]}"


@pytest.fixture
def run(tmp_path):
    commands = {"list": fabric.list_gpus, "attach": fabric.attach, "detach": fabric.detach}
    env = {"GPUTIDE_STATE_DIR": str(tmp_path), PASSWORD_VARIABLE: LOGIN[1]}

    def run(name, *arguments):
        app = typer.Typer(add_completion=False, rich_markup_mode=None)
        add_command(app, name, commands.get(name, simulator), remote=True)
        return CliRunner().invoke(app, list(map(str, arguments)), env=env, catch_exceptions=False)

    return run


@pytest.fixture
def gputide(run, served):
    flags = ("--url", served.url, "--username", LOGIN[0], "--ca-file", served.ca_file)
    return lambda *arguments: run(*arguments, *flags)


def test_a_gpu_moves_only_once_its_host_has_released_it(served, gputide):
    taker, giver = (
        SimulatedHardware(served.url, host, LOGIN, served.ca_file) for host in served.chassis.hosts
    )
    giver.claim(TWO)
    refused = gputide("detach", "gpu-2")
    assert (refused.exit_code, "host-2 has not released it" in refused.stderr) == (1, True)

    giver.release(TWO)
    assert "host-2 must have released gpu-2" in gputide("detach", TWO).stdout
    with pytest.raises(HostError, match="does not see"):
        taker.admit(TWO)
    assert json.loads(gputide("attach", "gpu-2", "host-1", "--json").stdout) == {
        "gpus": [
            {"id": "gpu-1", "uuid": ONE, "host": "host-1", "problem": None},
            {"id": "gpu-2", "uuid": TWO, "host": "host-1", "problem": None},
        ],
        "hosts": ["host-1", "host-2"],
    }
    taker.admit(TWO)
    taker.claim(TWO)
    giver.release(TWO)  # a late repeat
    giver.release("GPU-gone")
    assert served.chassis.gpu(TWO).held
    assert len(served.chassis.violations) == 1
    with pytest.raises(HostError, match="host-2 cannot hold gpu-2"):
        giver.claim(TWO)


def test_a_process_with_the_device_file_open_holds_the_gpu_until_it_ends(served, tmp_path):
    devices = DeviceFiles(tmp_path / "devices", [ONE, TWO])
    other, owner = (
        SimulatedHardware(served.url, host, LOGIN, served.ca_file, devices)
        for host in served.chassis.hosts
    )
    owner.claim(TWO)
    with (tmp_path / "devices" / TWO).open() as device:
        holder = subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[device.fileno()])
    with holder:
        with pytest.raises(HeldError, match=rf"held by cat \(pid {holder.pid}\)") as refusal:
            owner.release(TWO)
        assert refusal.value.pids == {holder.pid}
        other.release(ONE)
        other.release(TWO)  # a late repeat
        assert served.chassis.gpu(TWO).held
    owner.release(TWO)
    assert not served.chassis.gpu(TWO).held


def test_the_ports_count_a_gpus_traffic_and_its_reading_shows_its_link(served):
    totals = (Counters(0, 0, 500 * n, 20 * n) for n in itertools.count())
    gauges = Gauges(lambda: {(TWO,): [1]}, lambda _: {1: next(totals)}, itertools.count().__next__)
    host = SimulatedHardware(served.url, "host-2", LOGIN, served.ca_file, gauges=gauges)
    verify = trust(served.url, served.ca_file)
    with httpx.Client(base_url=served.url, auth=LOGIN, verify=verify, trust_env=False) as client:

        def port(name, **values):
            found = client.patch(f"/sim/ports/{name}", json=values).json()
            return found["rx_bytes"], found["tx_bytes"]

        host.readings()
        port("gpu-2", width=4, replays=3)
        [narrow] = host.readings()
        assert (narrow.link_width, narrow.max_link_width, narrow.replays) == (4, 16, 3)
        assert (port("host-1"), port("host-2"), port("gpu-2")) == ((0, 0), (500, 20), (20, 500))

        port("gpu-2", link_up=False)
        try:
            assert host.readings()[0].lost
            with pytest.raises(HostError, match="is down"):
                host.admit(TWO)
        finally:
            assert port("gpu-2", link_up=True, width=16) == (20, 500)


def test_a_host_needs_the_login_and_a_running_simulator(served, dead_url):
    with pytest.raises(HostError, match="needs a login"):
        SimulatedHardware(served.url, "host-1", ("admin", "wrong"), served.ca_file).visible_gpus()
    with pytest.raises(HostError, match=f"cannot reach the simulated chassis at {dead_url}"):
        SimulatedHardware(dead_url, "host-1").visible_gpus()


def test_an_unreachable_chassis_drops_connections_but_hosts_keep_their_gpus(served):
    host = SimulatedHardware(served.url, "host-1", LOGIN, served.ca_file)
    verify = trust(served.url, served.ca_file)
    with httpx.Client(base_url=served.url, auth=LOGIN, verify=verify, trust_env=False) as client:
        client.patch("/sim/faults", json={"unreachable": True})
        try:
            with pytest.raises((httpx.RemoteProtocolError, httpx.ReadError)):
                client.get("/redfish/v1")
            assert host.visible_gpus() == [ONE]
            host.claim(ONE)
            assert served.chassis.gpu(ONE).held
            host.release(ONE)
            assert not served.chassis.gpu(ONE).held
        finally:
            client.delete("/sim/faults")


def test_a_certificate_of_another_authority_is_refused(served, run, tmp_path):
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    result = run("list", "--url", served.url, "--ca-file", tmp_path / "other.pem")
    assert (result.exit_code, "set chassis.ca_file" in result.stderr) == (1, True)


def test_a_certificate_that_names_another_address_works_once_its_fingerprint_is_pinned(
    run, tmp_path
):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    factory = authority.issue_cert("factory.invalid")
    factory.private_key_and_cert_chain_pem.write_to_path(tmp_path / "own")
    der = ssl.PEM_cert_to_DER_cert(factory.cert_chain_pems[0].bytes().decode())
    seen, asked = hashlib.sha256(der).digest().hex(":").upper(), []
    app = create_app(SimulatedChassis(2), 0, SimulatorOptions(login=LOGIN))

    async def counting(scope, receive, send):
        asked.extend([scope["path"]] if scope["type"] == "http" else [])
        await app(scope, receive, send)

    with serving(counting, tmp_path / "own") as url:
        flags = ("--url", url, "--username", LOGIN[0])
        refused = run("list", *flags, "--ca-file", tmp_path / "ca.pem")
        assert (refused.exit_code, f"--fingerprint {seen}" in refused.stderr) == (1, True)
        other = run("list", *flags, "--fingerprint", "0" * 64)
        assert (other.exit_code, "not the pinned" in other.stderr) == (1, True)
        assert (seen in other.stderr, asked) == (True, [])

        assert "gpu-2" in run("list", *flags, "--fingerprint", seen).stdout
        as_hex = f"--set=chassis.fingerprint={seen.replace(':', '').lower()}"
        assert run("detach", "gpu-2", *flags, as_hex).exit_code == 0


def test_the_login_in_the_config_goes_only_to_the_chassis_in_the_config(served, run, dead_url):
    config = ("--set", "chassis.username=admin", "--set", f"chassis.ca_file={served.ca_file}")
    assert f"gpu-2  {TWO}  host-2" in run("list", *config, f"--set=chassis.url={served.url}").stdout
    other = run("list", *config, f"--set=chassis.url={dead_url}", "--url", served.url)
    assert (other.exit_code, "401" in other.stderr) == (1, True)


@pytest.mark.parametrize(
    ("simulated", "same_url", "use", "host", "refused"),
    [
        (True, True, "serving", "host-1", True),
        (False, False, "training", "host-1", True),
        (True, False, "serving", "host-1", False),
        (True, True, "quarantined", "host-1", True),
        (True, True, "quarantined", "a-stranger", False),
    ],
)
def test_a_gpu_that_a_site_uses_is_refused(
    served, gputide, dead_url, monkeypatch, simulated, same_url, use, host, refused
):
    status = SimpleNamespace(
        simulated=simulated,
        chassis_url=served.url if same_url else dead_url,
        admin_url=dead_url,
        gpus=[SimpleNamespace(id="gpu-1", uuid=ONE, use=use, host=host, chassis_id=None)],
    )
    telemetry = SimpleNamespace(hosts=[SimpleNamespace(name="host-1")])
    site = SimpleNamespace(status=lambda: status, telemetry=lambda: telemetry)
    monkeypatch.setattr(Context, "running_site", lambda _: site)
    result = gputide("detach", "gpu-1")

    assert (result.exit_code, "gputide gpus move" in result.stderr) == (refused, refused)
    assert served.chassis.gpu(ONE).host == ("host-1" if refused else None)


def test_nothing_moves_while_the_controller_of_a_running_site_is_silent(served, gputide, tmp_path):
    with lock_state(StateFolder(tmp_path)):
        result = gputide("detach", "gpu-1")
    assert (result.exit_code, "does not answer" in result.stderr) == (1, True)
    assert served.chassis.gpu(ONE).host == "host-1"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("list --url /redfish/v1", "must start with http://"),
        ("list --url https://127.0.0.1 --fingerprint AB:CD", "64 hexadecimal digits"),
        ("simulator --port 0 --fault busy=70", "a share is from 0 to 1"),
        ("simulator --port 0 --protocol h3 --tasks", "--tasks does not apply"),
    ],
)
def test_bad_usage_exits_with_2(run, arguments, message):
    result = run(*arguments.split())
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_the_simulator_leaves_loopback_only_with_a_login():
    check_address(SimulatorOptions(), "127.0.0.2")
    check_address(SimulatorOptions(login=LOGIN), "192.0.2.1")
    with pytest.raises(UsageError, match="needs a login"):
        check_address(SimulatorOptions(), "192.0.2.1")
