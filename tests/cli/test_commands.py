"""Commands as they behave with no site running."""

import json
import socket
import subprocess
import sys

import pytest

from gputide.api.jobs import Submission
from gputide.config.state import StateFolder
from gputide.controller.jobs.queue import JobQueue
from gputide.controller.journal.database import open_database
from gputide.controller.journal.entries import Journal
from gputide.models.data.events.synthetic import synthetic_events
from gputide.runtime.layout import lock_state
from gputide.training import local
from tests.paths import DATA

pytestmark = pytest.mark.slow

CLEAN = DATA / "clean.csv"


@pytest.mark.parametrize("arguments", [["--help"], ["status"]])
def test_light_commands_import_nothing_heavy(arguments, tmp_path):
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "gputide", *arguments],
        env={"GPUTIDE_STATE_DIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "ray", "pyarrow", "duckdb", "numpy", "fastapi"}


@pytest.mark.parametrize("command", [["status"], ["history"], ["train"], ["jobs", "list"]])
def test_without_a_site_a_command_says_how_to_start_one(gputide, command):
    result = gputide(*command, "--json")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "gputide up" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["status", "--set", "policy.gat=false"], "policy.gate"),
        (["status", "--admin-url", "http://127.0.0.1:1"], "GPUTIDE_TOKEN"),
        (["jobs", "submit", "--gpus", "4:2", "--", "true"], "did you mean 2:4?"),
        (["jobs", "submit", "--time-limit", "soon", "--", "true"], "--time-limit 'soon'"),
        (["jobs", "submit", "--env", "NOT_SET_HERE", "--", "true"], "no such variable"),
        (["jobs", "submit", "--env", "RAY_ADDRESS=x", "--", "true"], "gputide's to set"),
        (["jobs", "submit", "--gpus", "0", "--", "true"], "MIN:MAX"),
        (["up", "--simulate", "--gpus", "2", "--set", "policy.min_serving_gpus=3"], "at most 2"),
        (["demo", "--events", "no-such-file.csv"], "no-such-file.csv"),
        (["import", "no-such-file.csv"], "no-such-file.csv"),
        (["loadtest", "--url", "localhost:1", "--rate", "1", "--duration", "1"], "http://"),
        (["evaluate"], "gputide import"),
        (["evaluate", "--cutoff", "25/11/2011"], "2011-11-25"),
        (["models", "list"], "does not exist"),
        (["models", "promote", "v7"], "holds none"),
        (["up", "--gpus=0", "--set=api.server_key_file=none"], "cannot read"),
        (["loadtest", "--rate", "0", "--duration", "1"], "above 0"),
    ],
)
def test_bad_usage_exits_with_2_and_names_the_cause(gputide, arguments, cause):
    result = gputide(*arguments)
    assert result.exit_code == 2
    assert cause in result.stderr


def test_a_port_in_use_is_refused_before_anything_starts(gputide, state_dir):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = gputide("up", "--gpus=0", "--port", 0, "--admin-port", port)
    assert result.exit_code == 1
    assert f"port {port} on 127.0.0.1 is already in use" in result.stderr
    assert "--admin-port" in result.stderr
    assert not (state_dir / "logs").exists()


def test_a_second_site_on_one_folder_is_refused(gputide, state_dir):
    with lock_state(StateFolder(state_dir)):
        result = gputide("up", "--gpus=0", "--port", 0, "--admin-port", 0)
    assert result.exit_code == 1
    assert "already running" in result.stderr


def test_the_demo_never_mixes_with_a_shops_own_events(gputide):
    gputide("import", CLEAN)
    result = gputide("demo", "--gpus", 1)
    assert result.exit_code == 2
    assert "already holds events" in result.stderr


def test_a_dry_run_stores_nothing_and_a_second_import_adds_nothing(gputide, state_dir):
    assert json.loads(gputide("import", CLEAN, "--dry-run", "--json").stdout)["imported"] == 8
    assert not state_dir.exists()
    first = json.loads(gputide("import", CLEAN, "--json").stdout)
    assert (first["imported"], first["users"], first["items"]) == (8, 3, 5)
    assert json.loads(gputide("import", CLEAN, "--json").stdout)["imported"] == 0


def test_import_goes_to_store_url_unless_it_is_a_dry_run(gputide, state_dir, empty_redis):
    to_redis = f"--set=store.url={empty_redis.patient_url}"
    gputide("import", CLEAN)
    assert gputide("import", CLEAN, to_redis, "--dry-run").exit_code == 0
    assert not (state_dir / "events" / "redis.url").exists()
    assert "Moved the SQLite store" in gputide("import", CLEAN, to_redis).stderr
    assert (state_dir / "events" / "redis.url").exists()


def test_train_warns_of_settings_that_a_site_would_ignore(gputide):
    assert "--set training.seed is ignored" in gputide("train", "--set", "training.seed=1").stderr
    assert "ignored" not in gputide("train", "--set", "policy.calm_s=5").stderr


def test_a_shops_first_model_replaces_the_synthetic_one(gputide, monkeypatch):
    monkeypatch.setattr(local, "synthetic_events", lambda: synthetic_events()[:300])
    train = ["train", "--local", "--json", "--set", "training.max_steps=2"]
    synthetic = json.loads(gputide(*train).stdout)
    gputide("import", CLEAN)
    own = json.loads(gputide(*train).stdout)
    assert (synthetic["version"], synthetic["synthetic"]) == ("v1", True)
    assert (own["version"], own["synthetic"], own["promoted"]) == ("v2", False, True)
    assert own["events"] == 8


def test_evaluate_shows_its_baselines_and_changes_nothing(gputide, shop_folder, empty_redis):
    before = gputide("models", "list").stdout
    result = gputide(
        *("evaluate", "--split=last", "--exclude-seen", "--json", "--set=training.max_steps=5"),
        f"--set=store.url={empty_redis.patient_url}",
    )
    scores = json.loads(result.stdout)
    assert scores["shoppers"] == 120
    assert all(0 < scores[name] <= 1 for name in ("hr", "ndcg", "coverage"))
    assert all(baseline.keys() == {"hr", "ndcg"} for baseline in scores["baselines"].values())
    assert gputide("models", "list").stdout == before
    assert (shop_folder / "events" / "events.sqlite").exists()


def test_a_damaged_model_is_listed_as_such_and_cannot_be_promoted(gputide, shop_folder):
    (shop_folder / "models" / "v2" / "model.json").write_text("{")
    live, damaged = json.loads(gputide("models", "list", "--json").stdout)["models"]
    assert (live["live"], live["problem"]) == (True, None)
    assert "model.json" in damaged["problem"]
    assert gputide("models", "promote", "v2").exit_code == 1
    assert json.loads(gputide("models", "list", "--json").stdout)["live"] == "v1"


def test_jobs_and_history_can_be_read_after_the_site_has_stopped(gputide, state_dir):
    state_dir.mkdir()
    database = open_database(StateFolder(state_dir).journal)
    jobs = JobQueue(database, Journal(database))
    jobs.start(
        jobs.submit(Submission(command=["echo", "[red]\x1b[2J"]), 2).id, gpus=1, loan_id="loan-1"
    )

    assert json.loads(gputide("jobs", "show", "job-1", "--json").stdout)["state"] == "queued"
    assert "'[red]\\x1b[2J'" in gputide("jobs", "list").stdout
    assert len(json.loads(gputide("history", "--json").stdout)["entries"]) == 2
    assert gputide("jobs", "show", "job-2").exit_code == 2
