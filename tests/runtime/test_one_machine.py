"""Which kind of site `up` starts on one machine, and what `doctor` says of that machine."""

import functools
import json
import os
from types import SimpleNamespace

import pytest

from gputide.base.errors import UsageError
from gputide.config.loading import config_of
from gputide.config.state import StateFolder
from gputide.fabric.hardware import discovery
from gputide.runtime import agent
from gputide.runtime.stored_state import check_stored_state
from gputide.tools import doctor
from tests.fabric.fake_gpus import Card, FakeGpus, put_on_bus
from tests.paths import ROOT

UP = ["up", "--port=0", "--admin-port=0"]
DOCTOR = ["doctor", "--set=api.port=0", "--set=admin.port=0", "--json"]

pytestmark = pytest.mark.usefixtures("plans")


@pytest.fixture
def has(tmp_path, monkeypatch):
    def install(*cards, **options):
        fake = FakeGpus(tmp_path / "root", *cards, **options)
        monkeypatch.setattr(discovery, "Machine", lambda: fake.machine)

    return install


def pacing(plan):
    """Of a ranker and of the gateway."""
    log = agent.log_folder(plan, "host-1").log("any", "any")
    return agent._ranker_spec(plan, log).paced_rps, agent._gateway_spec(
        plan, "host-1", log
    ).paced_rps


@pytest.mark.parametrize(
    ("cards", "flags", "used"),
    [
        ([Card(1), Card(2)], [], [1, 2]),
        ([Card(1), Card(2)], ["--gpus=1"], [1]),
        ([], [], []),
        ([Card(1, driver=None)], ["--gpus=0"], []),
        ([Card(1)], ["--gpus=0", "--simulate"], []),
    ],
)
def test_a_real_site_lends_in_place_unpaced_with_the_real_defaults(
    gputide, has, plans, cards, flags, used
):
    has(*cards)
    assert gputide(*UP, *flags).exit_code == 0
    (plan,) = plans
    assert [(g.uuid, g.home) for g in plan.pool.gpus] == [(Card(n).uuid, "host-1") for n in used]
    assert (plan.simulated, plan.config.simulated, pacing(plan)) == (False, False, (None, None))
    assert (plan.pool.training_host, plan.config.chassis.moves_gpus) == (None, False)
    assert (plan.roles.simulator, plan.chassis_url) == (False, "")
    assert (plan.config.slo.threshold_ms, plan.config.policy.calm_s) == (100, 600)
    assert agent.agent_account(plan.config) is None


@pytest.mark.parametrize(
    ("cards", "flags", "gpus"),
    [
        ([], ["--gpus=2"], 2),
        ([Card(1, driver=None)], ["--simulate"], 8),
        ([Card(1)], ["--simulate", "--gpus=3"], 3),
        ([Card(1)], ["--set=chassis.simulated=true"], 8),
    ],
)
def test_a_simulated_site_is_paced_and_has_its_own_defaults(
    gputide, has, plans, cards, flags, gpus
):
    has(*cards)
    gputide(*UP, *flags)
    (plan,) = plans
    assert (plan.simulated, plan.config.simulated, len(plan.pool.gpus)) == (True, True, gpus)
    assert (pacing(plan), plan.config.slo.threshold_ms) == ((40, 20), 250)


@pytest.mark.slow
def test_with_an_nvml_that_shows_two_gpus_plain_up_goes_as_far_as_starting_cuda(
    gputide, plans, tmp_path, monkeypatch
):
    """The probes are real processes here, and torch is real too."""
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\n"
        "if 'nvml' in sys.orig_argv:\n"
        "    from tests.fabric.fake_gpus import Card, FakeNvml\n"
        "    sys.modules['pynvml'] = FakeNvml([Card(1), Card(2)])\n"
    )
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), str(ROOT)]))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    put_on_bus(tmp_path, [Card(1), Card(2)])
    monkeypatch.setattr(discovery, "Machine", functools.partial(discovery.Machine, tmp_path))
    run = gputide(*UP)
    assert (run.exit_code, plans) == (1, [])
    assert f"CUDA did not start on Fake A100 ({Card(1).uuid}), Fake A100 (GPU-22" in run.stderr


@pytest.mark.parametrize("flags", [[], ["--gpus=1"]])
def test_a_device_with_no_driver_is_named_and_never_simulated(gputide, has, plans, flags):
    has(Card(1, driver=None))
    run = gputide(*UP, *flags)
    assert (run.exit_code, plans) == (1, [])
    assert "1 NVIDIA GPU (0000:1b:00.0), with no driver; install" in run.stderr
    assert "`gputide up --gpus 0`" in run.stderr


@pytest.mark.parametrize(
    ("environ", "flags", "words"),
    [
        ({}, ["--gpus=3"], "--gpus is 3, but this machine has 2 GPUs; ask for fewer"),
        ({"CUDA_VISIBLE_DEVICES": ""}, ["--gpus=1"], "0 GPUs with CUDA_VISIBLE_DEVICES=''"),
        ({}, ["--set=chassis.driver=none", "--set=sim.hosts=2"], "this site is real"),
        ({}, ["--set=policy.min_serving_gpus=3"], "at most 2"),
    ],
)
def test_more_than_the_machine_has_is_refused(gputide, has, environ, flags, words):
    has(Card(1), Card(2), environ=environ)
    run = gputide(*UP, *flags)
    assert (run.exit_code, words in run.stderr) == (2, True), run.stderr


@pytest.mark.parametrize(
    ("cards", "status", "words"),
    [
        ([], "ok", "serves and retrains on the CPU"),
        ([Card(1)], "ok", "`up` uses Fake A100"),
        ([Card(1, mig=True)], "failed", "is in MIG mode"),
    ],
)
def test_doctor_says_what_plain_up_would_use(gputide, has, monkeypatch, cards, status, words):
    has(*cards)
    checked = []
    monkeypatch.setattr(
        doctor,
        "preflight",
        lambda _, __, gpus: checked.extend(gpus) or SimpleNamespace(findings=[]),
    )
    run = gputide(*DOCTOR)
    assert checked == [card.uuid for card in cards if not card.mig]
    (found,) = [each for each in json.loads(run.stdout)["checks"] if each["check"] == "hardware"]
    assert (found["status"], words in found["detail"]) == (status, True)
    assert run.exit_code == (status == "failed")


def test_the_synthetic_shop_is_only_for_a_gateway_on_loopback(state_dir):
    state = StateFolder(state_dir)
    state.create()
    assert not check_stored_state(state, config_of({}), print)
    with pytest.raises(UsageError, match="run `gputide import` first"):
        check_stored_state(state, config_of({"api.address": "0.0.0.0"}), print)
