"""A head makes no call to a cloud's metadata service, and no node joins another cluster."""

import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import pytest

from gputide.fabric.ray_nodes import RayCluster, head_environment, private_home, training_flags

BOOTSTRAP_FILE = "~/ray_bootstrap_config.yaml"

# Nothing is ever sent: `requests.get` only records, and the hook stops a Ray that goes round it.
RECORD_CALLS = """
import json, os, sys, types
import requests

calls = []

def record(url, **_):
    calls.append(url)
    return types.SimpleNamespace(status_code=404)

def forbid_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        print(f"stopped before {event}{arguments}", file=sys.stderr, flush=True)
        os._exit(1)

requests.get = record
sys.addaudithook(forbid_network)
from ray._common.usage.usage_lib import get_cluster_config_to_report

def calls_made():
    calls.clear()
    get_cluster_config_to_report(os.path.expanduser(sys.argv[1]))
    return list(calls)

as_given = calls_made()
os.remove(sys.argv[2])
print(json.dumps({"as_given": as_given, "without_the_file": calls_made()}))
"""

# Runs our `ray start` as far as the dashboard's start, and prints what that process would be given.
DASHBOARD_OF_A_LOAN = """
import json, runpy, sys
from ray._private import services
from ray.scripts import scripts

def print_instead(command, kind, env_updates=None, **_):
    print(json.dumps(env_updates or {}))
    sys.exit()

services.start_ray_process = print_instead
scripts.cli = lambda: services.start_api_server(None, True, *["127.0.0.1"] * 4, *["."] * 3)
runpy.run_module("gputide.base.ray_start", run_name="__main__")
"""


@pytest.fixture
def cluster(tmp_path):
    return RayCluster("127.0.0.10:1", tmp_path / "ray.token", tmp_path / "scratch")


def loans_dashboard_environment(cluster):
    flags = training_flags(cluster, "host-1", "127.0.0.10", 1, 1, private_home(cluster.scratch))
    command = [sys.executable, "-c", DASHBOARD_OF_A_LOAN, *flags]
    done = subprocess.run(command, env=cluster.environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return cluster.environment() | json.loads(done.stdout)


@pytest.mark.parametrize(
    "environment_of",
    [head_environment, pytest.param(loans_dashboard_environment, marks=pytest.mark.slow)],
)
def test_a_head_calls_no_metadata_address_and_would_without_its_file(cluster, environment_of):
    environment = environment_of(cluster)
    (file,) = cluster.scratch.rglob(Path(BOOTSTRAP_FILE).name)
    command = [sys.executable, "-c", RECORD_CALLS, BOOTSTRAP_FILE, file]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    calls = json.loads(done.stdout)
    assert calls["as_given"] == []
    assert any("metadata" in url for url in calls["without_the_file"])
    assert environment["RAY_USAGE_STATS_ENABLED"] == "0"


def test_rays_head_still_looks_for_that_file():
    ray = Path(importlib.util.find_spec("ray").origin).parent
    source = (ray / "dashboard/modules/usage_stats/usage_stats_head.py").read_text()
    assert f'get_cluster_config_to_report(os.path.expanduser("{BOOTSTRAP_FILE}"))' in "".join(
        source.split()
    )


def test_the_settings_of_a_users_own_ray_do_not_reach_ours(cluster, monkeypatch):
    for name in ("RAY_ADDRESS", "RAY_AUTH_TOKEN", "RAY_API_SERVER_ADDRESS", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.setenv(name, "theirs")

    for environment in (cluster.environment(), head_environment(cluster)):
        assert "theirs" not in environment.values()
        assert environment["RAY_AUTH_MODE"] == "token"
