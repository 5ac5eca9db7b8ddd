"""Sites with no chassis, no GPU or a cordoned host: what they export, and that nothing alerts."""

import re
import subprocess
from collections import defaultdict
from urllib.parse import urlsplit

import pytest
import yaml

from tests.admin.alerts.shipped import PROMETHEUS, samples_of
from tests.admin.alerts.test_faults import Scrape
from tests.programs import require_program

MINUTES = 17  # The longest `for` is 15.


def firing(world, folder):
    """The alerts that fire after the world has been scraped for a while, by promtool."""
    require_program("promtool")
    series = defaultdict(lambda: ["_"] * MINUTES)
    for minute in range(MINUTES):
        world.run_for(60 if minute < 3 else 2)  # By then, every age is past its limit.
        found = [(s.name, s.labels, s.value) for s in samples_of(Scrape(world).text)]
        found.append(("up", {"job": "gputide-controller"}, 1))
        for gateway in world.gateways:
            target = {"job": "gputide-gateway", "instance": urlsplit(gateway.url).netloc}
            found.append(("up", target, int(not gateway.down)))
        for name, labels, value in found:
            pairs = ",".join(f'{key}="{each}"' for key, each in {"site": "s", **labels}.items())
            series[f"{name}{{{pairs}}}"][minute] = f"{value:f}"
    test = {
        "interval": "1m",
        "input_series": [{"series": name, "values": " ".join(v)} for name, v in series.items()],
        # Expecting none makes promtool print those that fire.
        "promql_expr_test": [
            {"expr": 'ALERTS{alertstate="firing"}', "eval_time": f"{MINUTES - 1}m"}
        ],
    }
    path = folder / "scraped.test.yml"
    path.write_text(yaml.dump({"rule_files": [str(PROMETHEUS / "rules.yml")], "tests": [test]}))
    run = subprocess.run(["promtool", "test", "rules", path], capture_output=True, text=True)
    names = set(re.findall(r'alertname="Gputide(\w+)"', run.stdout + run.stderr))
    assert bool(names) == bool(run.returncode), run.stdout + run.stderr
    return names


def test_several_jobs_on_fixed_gpus_are_counted_and_no_chassis_is(new_world):
    world = new_world(gpus=4, hosts=2)
    world.run_until_job_runs(world.submit(3, at_most=3)).transport = "sockets"
    world.run_until_job_runs(world.submit(1, at_most=1))
    world.submit(2, at_most=4), world.submit(1, at_most=1)
    world.run_for(2)

    read = Scrape(world)
    assert (read("jobs", state="running"), read("queued_gpus")) == (2, 3)
    assert [read("jobs_across_hosts", transport=t) for t in ("sockets", "unknown")] == [1, 0]
    assert read("chassis_reading_age_seconds") is None


@pytest.mark.slow
def test_a_retraining_on_a_site_with_no_gpu_raises_no_alert(new_world, tmp_path):
    world = new_world(gpus=0, hosts=1)
    world.run_until_job_runs(world.submit(1, None, command=None))
    assert firing(world, tmp_path) == set()


@pytest.mark.slow
def test_a_host_that_died_in_a_loan_alerts_until_it_is_cordoned(new_world, tmp_path):
    world = new_world(gpus=3, hosts=3)
    world.run_until_job_runs(job := world.submit(1, at_most=1))
    (host,) = world.jobs.get(job).hosts
    world.hosts[host].down = world.gateways[list(world.hosts).index(host)].down = True
    assert firing(world, tmp_path) >= {"HostStale", "GatewayDown", "Problem"}
    assert Scrape(world)("incidents_total", code="host_out") == 1

    world.order("cordon", host=host)
    assert firing(world, tmp_path) == set()
    read = Scrape(world)
    assert [read("hosts", state=state) for state in ("up", "silent", "cordoned")] == [2, 0, 1]
