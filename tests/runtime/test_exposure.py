"""A site starts with no weak token, and listens beyond its machine only as far as it was asked."""

import json

import pytest
import trustme

from gputide.config.loading import config_of
from gputide.runtime import layout, sockets, topology
from tests.cli.test_installing import HOSTS, URL, chassis, config  # noqa: F401

UP = ["up", "--port=0", "--admin-port=0", "--gpus=0"]
PLAIN = "--set=tls.allow_plain_http=true"

pytestmark = pytest.mark.usefixtures("plans")


@pytest.mark.parametrize("name", ["admin.token", "viewer.token"])
def test_a_short_token_is_refused_with_the_way_out(gputide, state_dir, name):
    state_dir.mkdir()
    (state_dir / name).write_text("abc\n")
    run = gputide(*UP)
    assert run.exit_code == 2
    assert f"{name} has 3 characters, and needs 16 or more; replace it" in run.stderr


def test_the_admin_api_leaves_loopback_in_plain_http_only_if_asked(gputide):
    run = gputide(*UP, "--set=admin.address=192.0.2.1")
    assert (run.exit_code, "or set tls.allow_plain_http = true" in run.stderr) == (2, True)
    assert gputide(*UP, "--set=admin.address=192.0.2.1", PLAIN).exit_code == 0


def test_so_do_agents_and_gateways_and_init_says_so_beforehand(gputide):
    init = ["init", URL, "--host=host-1=192.0.2.11", "--set=site.control_address=192.0.2.2"]
    to_do = json.loads(gputide(*init, "--json").stdout)["to_do"]
    assert [gap.partition(",")[0] for gap in to_do] == [
        "tls.cert_file is not set",
        "store.url is not set",
    ]
    run = gputide("agent", "--config=gputide.toml")
    assert (run.exit_code, to_do[0] in run.stderr) == (2, True)
    assert json.loads(gputide(*init, PLAIN, "--force", "--json").stdout)["to_do"] == to_do[1:]


def test_so_does_the_simulator(gputide, monkeypatch):
    monkeypatch.setenv("GPUTIDE_CHASSIS_PASSWORD", "a password")
    run = gputide("simulator", "--address=192.0.2.1", "--set=chassis.username=gputide")
    assert (run.exit_code, "give --tls-cert" in run.stderr) == (2, True)


def test_a_controller_without_its_metrics_key_file_does_not_start(gputide, config):  # noqa: F811
    run = gputide("controller", f"--config={config}", "--set=api.metrics_key_file=missing.keys")
    assert run.exit_code
    assert "cannot read api.metrics_key_file" in run.stderr


def test_ray_gets_the_one_address_that_keeps_it_on_loopback(gputide, plans, config):  # noqa: F811
    gputide(*UP)
    gputide("head", f"--config={config}")
    assert [plan.cluster.address.partition(":")[0] for plan in plans] == ["127.0.0.1"] * 2


@pytest.mark.parametrize(("host", "ray"), [("192.0.2.2", "127.0.0.1"), ("192.0.2.11", "192.0.2.2")])
def test_ray_leaves_loopback_only_for_a_second_machine(host, ray):
    hosts = [{"name": "a", "address": host}]
    site = config_of({"site.control_address": "192.0.2.2", "site.hosts": hosts}).site
    assert topology.ray_address(site) == ray


def test_one_machines_gateway_leaves_loopback_only_with_keys_and_tls_or_leave(
    gputide, plans, tmp_path, monkeypatch
):
    asked = []
    monkeypatch.setattr(
        layout, "listen", lambda ip, *_: asked.append(ip) or sockets.listen("127.0.0.1")
    )
    (tmp_path / "keys").write_text("k" * 32)
    trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path("host.pem")
    tls = ["--set=tls.cert_file=host.pem", "--set=tls.key_file=host.pem"]
    exposed, keys = [*UP, "--set=api.address=192.0.2.1"], "--set=api.server_key_file=keys"

    for flags, words in (([PLAIN], "needs keys"), (tls, "needs keys"), ([keys], "unencrypted")):
        run = gputide(*exposed, *flags)
        assert (run.exit_code, words in run.stderr) == (2, True), run.stderr
    assert asked == []

    gputide(*exposed, keys, PLAIN)
    gputide(*exposed, keys, *tls)
    assert [plan.gateway_urls[0].partition(":")[0] for plan in plans] == ["http", "https"]
    assert [ip for ip in asked if not ip.startswith("127.")] == ["192.0.2.1"] * 2
