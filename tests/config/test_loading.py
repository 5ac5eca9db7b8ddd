"""Reading the configuration, and the hints that a mistake gets."""

import re
from datetime import time

import pytest

from gputide.base.errors import UsageError
from gputide.config.loading import KEYS, config_of, load_config
from tests.paths import ROOT

CONFIG = '# Réglages\n[policy]\ncalm_s = 45\n\n[schedule]\nnightly = "02:30"\n'


def refusal(*assignments, path=None):
    with pytest.raises(UsageError) as caught:
        load_config(path, assignments)
    return str(caught.value)


def test_a_simulated_site_has_no_nightly_run_and_a_looser_slo():
    config = load_config()
    assert config.schedule.nightly is None
    assert config.slo.threshold_ms == 250
    assert (config.policy.min_serving_gpus, config.sim.move_s) == (0, 1)


def test_only_a_simulated_site_has_the_looser_defaults_and_what_is_set_wins():
    real = config_of({"policy.trial_s": 20})
    for config, expected in (
        (real, (False, 100, 600, 20)),
        (real.as_simulated(), (True, 250, 10, 20)),
        (config_of({"chassis.simulated": True}), (True, 250, 10, 5)),
    ):
        policy = config.policy
        assert (
            config.simulated,
            config.slo.threshold_ms,
            policy.calm_s,
            policy.trial_s,
        ) == expected


def test_the_cpu_is_worth_half_a_gpu_unless_set():
    assert load_config(None, ["sim.gpu_rps=100"]).sim.gateway_rps == 50
    assert load_config(None, ["sim.gpu_rps=100", "sim.cpu_rps=7"]).sim.gateway_rps == 7


def test_set_wins_over_the_file(tmp_path):
    (path := tmp_path / "site.toml").write_text(CONFIG)
    config = load_config(path, ["policy.calm_s = 5", "policy.gate=False"])
    assert (config.policy.calm_s, config.policy.gate) == (5, False)
    assert config.schedule.nightly == time(2, 30)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    (path := tmp_path / "site.toml").write_bytes(CONFIG.replace("\n", newline).encode(encoding))
    config = load_config(path)
    assert (config.policy.calm_s, config.schedule.nightly) == (45, time(2, 30))


def test_a_file_that_is_not_utf_8_is_named_with_the_encoding_taken(tmp_path, caplog):
    (path := tmp_path / "site.toml").write_text("# café\n", "cp1252")
    load_config(path)
    assert caplog.messages == [f"{path} is not UTF-8, and was read as Windows-1252."]


@pytest.mark.parametrize("spelling", ["2:05", "02:05", '"02:05"', "02:05:00"])
def test_the_nightly_time_has_several_spellings(spelling):
    assert load_config(None, [f"schedule.nightly={spelling}"]).schedule.nightly == time(2, 5)


@pytest.mark.parametrize(
    ("assignment", "advice"),
    [
        ("slo.treshold_ms=80", "did you mean slo.threshold_ms?"),
        ("polcy.gate=false", "did you mean policy.gate?"),
        ("calm_s=5", "did you mean policy.calm_s?"),
        ("sim.calm_s=5", "did you mean policy.calm_s?"),
        ("policy.gate=flase", "did you mean false?"),
        ("ranker.backend=torhc", "did you mean torch?"),
        ("schedule.timezone=Europe/Berln", "did you mean Europe/Berlin?"),
        ("gateway.colour=x", "; the sections are site, chassis, agent,"),
        ("store.colour=x", "; that section has store.url"),
        ("slo.target=99", "did you mean 0.99?"),
        ("slo.target=99.9%", "did you mean 0.999?"),
        ("slo.target=1", "the nearest valid value is 0.99999"),
        ("policy.calm_s=-1", "the nearest valid value is 0"),
        ("policy.calm_s=soon", "valid number; the default is 600"),
        ("policy.calm_s=nan", "finite"),
        ("policy.calm_s=true", "not a switch"),
        ("schedule.nightly=25:00", 'such as "02:00"'),
        ("policy.calm_s", "has no value"),
        ("api.cors_origins=shop.example", "such as https://shop.example"),
        ("api.browser_key_file=keys", "unless api.server_key_file is set"),
    ],
)
def test_a_mistake_is_refused_with_the_way_out(assignment, advice):
    message = refusal(assignment)
    assert assignment.partition("=")[0] in message
    assert advice in message


def test_a_mistake_in_a_file_names_the_file(tmp_path):
    (path := tmp_path / "site.toml").write_text("[policy]\ncalm = 5\n")
    assert f"policy.calm in {path}; did you mean policy.calm_s?" in refusal(path=path)
    path.write_text("[policy\n")
    assert "line 1" in refusal(path=path)
    assert "No such file" in refusal(path=tmp_path / "missing.toml")


def test_a_password_is_not_repeated_in_a_refusal():
    message = refusal("store.url=reddis://:hunter2@127.0.0.1")
    assert "store.url must have the form redis://" in message
    assert "hunter2" not in message


def test_a_relative_path_counts_from_the_config_file(tmp_path):
    (path := tmp_path / "site.toml").write_text('api.server_key_file = "server.keys"')
    assert load_config(path).api.server_key_file == tmp_path / "server.keys"


def test_an_empty_value_unsets_a_path_or_a_url(tmp_path):
    (path := tmp_path / "site.toml").write_text('api.server_key_file = ""\nstore.url = "redis://a"')
    assert load_config(path, ["store.url="]) == load_config()


def test_a_file_pasted_from_a_web_page_reads_like_the_clean_one(tmp_path):
    pasted = CONFIG.replace(" ", "\u00a0").replace('"02:30"', "\u201c02:30\u201d")
    (path := tmp_path / "site.toml").write_text(pasted, "utf-8")
    config = load_config(path)
    assert (config.policy.calm_s, config.schedule.nightly) == (45, time(2, 30))
    path.write_text('api.server_key_file = "bo\u2019s.keys"', "utf-8")
    assert load_config(path).api.server_key_file.name == "bo\u2019s.keys"


def test_every_key_is_documented():
    page = (ROOT / "docs" / "configuration.md").read_text()
    assert re.findall(r"^\| `(\w+\.\w+)`", page, re.MULTILINE) == list(KEYS)


@pytest.mark.parametrize(
    ("setting", "hint"),
    [
        ("policy.max_serving_gpus=4", "that section has policy.gate"),
        ("policy.no_gate=true", "that section has policy.gate"),
        ("policy.gate=enable", "use true or false"),
        ("policy.shadow=never", "use true or false"),
        ("ranker.backend=onnx", "use torch or triton"),
    ],
)
def test_what_is_no_typo_gets_the_choices_and_no_guess(setting, hint):
    with pytest.raises(UsageError, match=hint) as refusal:
        load_config(None, [setting])
    assert "did you mean" not in str(refusal.value)
