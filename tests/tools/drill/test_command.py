import pytest

from gputide.tools.drill.harness import SAFEGUARDS, DrillSettings
from gputide.tools.drill.scenarios import SCENARIOS, choose, why_left_out


@pytest.mark.parametrize(
    ("flag", "advice"),
    [
        ("--only=flood", "not one of rankers, gateway"),
        ("--without=luck", "not one of gate"),
        ("--set=store.url=redis://127.0.0.1:1", "takes no store.url"),
        ("--set=chassis.url=http://127.0.0.1:1", "takes no chassis.url"),
        ("--set=policy.min_serving_gpus=1", "takes no policy.min_serving_gpus"),
        ("--gpus=1", "--gpus"),
        ("--set=chassis.driver=h3", "--set only chassis.driver=none"),
        ("--set=chassis.driver=none --only=holder", "holder cannot be played: it needs a chassis"),
        ("--set=chassis.driver=none --set=sim.hosts=many", "sim.hosts cannot be 'many'"),
    ],
)
def test_what_is_no_drill_is_refused_before_anything_starts(gputide, state_dir, flag, advice):
    run = gputide("drill", *flag.split())
    assert (run.exit_code, advice in run.output, state_dir.exists()) == (2, True, False)


def test_scenarios_are_chosen_by_name_or_number():
    assert list(choose(["Flash_Sale", "1, deaf-job"])) == ["rankers", "deaf-job", "flash-sale"]
    assert len(choose([])) == 16


@pytest.mark.parametrize(
    ("settings", "hosts", "gateways", "left_out"),
    [
        ({}, 3, 2, ""),
        ({"chassis.driver": "none"}, 2, 2, "chassis holder"),
        ({"chassis.driver": "none", "sim.hosts": 3}, 3, 2, "chassis holder"),
        ({"chassis.driver": "none", "sim.hosts": 1}, 1, 1, "gateway agent chassis holder host"),
    ],
)
def test_a_site_plays_the_scenarios_that_it_has_the_parts_for(settings, hosts, gateways, left_out):
    setup = DrillSettings.of(3, settings, ())
    assert (setup.hosts, setup.config.sim.gateways) == (hosts, gateways)
    assert [name for name, s in SCENARIOS.items() if why_left_out(s, setup)] == left_out.split()


def test_the_help_names_every_scenario_and_safeguard(gputide):
    shown = "".join(gputide("drill", "--help").output.split())
    assert [name for name in (*SCENARIOS, *SAFEGUARDS) if name not in shown] == []


def test_a_site_without_a_safeguard_is_held_to_the_same_promise():
    setup = DrillSettings.of(2, {"policy.recall_deadline_s": 90}, ["job-deadline", "gate"])
    assert (setup.promised.policy.recall_deadline_s, setup.promised.policy.gate) == (90, True)
    assert setup.config.policy.job_stop_s > setup.timeout_s > 90
    assert not setup.config.policy.gate


def test_a_simulated_site_has_no_more_gateways_than_hosts(gputide):
    run = gputide("up", "--simulate", "--gpus=2", "--set=sim.gateways=3")
    assert (run.exit_code, "sim.gateways is 3" in run.output) == (2, True)
