"""A host that is silent or cordoned blocks nothing, and rule 2 holds all the same."""

from datetime import timedelta

import pytest

from gputide.admin.hosts import site_hosts
from gputide.api.overrides import OverrideEnding
from gputide.base.errors import UsageError
from gputide.fabric.agent.loan_watch import TAKES_EFFECT_S
from tests.controller.fakes import CPU_RPS, GPU_RPS, FakeGateway
from tests.controller.world import POLICY

either_silence = pytest.mark.parametrize("hangs", [False, True])


@pytest.fixture
def world(new_world):
    """Three hosts, each with a gateway and two fixed GPUs."""
    world = new_world(gpus=6, hosts=3)
    for gateway in world.gateways:
        gateway.rps = 5
    world.run_for(10)
    return world


def chassis_world(new_world):
    """Three hosts with a gateway and a GPU each. The third trains."""
    world = new_world(gpus=3)
    world.kill_controller()
    world.gateways += [FakeGateway(world.clock, world.ranker_runs) for _ in range(2)]
    for gateway in world.gateways:
        gateway.rps = 4
    world.start_controller()
    world.run_for(10)
    return world


def host(world, name):
    return next(each for each in site_hosts(world.controller) if each.name == name)


def running_on(world, job):
    world.run_until_job_runs(job)
    return world.jobs.get(job).hosts


@pytest.mark.parametrize("fault", ["down", "frozen", "restart"])
def test_one_gateways_fault_ends_no_loan_and_holds_up_no_lend(world, fault):
    world.run_until_job_runs(first := world.submit())
    gateway = world.gateways[2]
    gateway.restart() if fault == "restart" else setattr(gateway, fault, True)
    world.run_for(7)
    second = world.submit(1, 1)
    assert world.run_until(lambda: world.jobs.get(second).state == "running") < 12
    world.run_for(60)
    gateway.frozen = False
    gateway.restart()
    world.run_for(60)
    assert world.codes("recall") == []
    assert world.jobs.get(first).attempts == 1


def test_a_restarted_gateways_cold_rankers_recall_nothing(world):
    for gateway in world.gateways:
        gateway.rps = 30
    world.run_for(400)
    world.run_until_job_runs(world.submit(1, 1))
    world.gateways[1].restart()
    world.run_for(40)
    assert world.codes("recall") == []


@pytest.mark.parametrize(("fault", "code"), [("down", "stale"), ("frozen", "frozen")])
def test_a_site_that_hears_under_half_of_its_gateways_is_blind(world, fault, code):
    world.run_until_job_runs(world.submit())
    for gateway in world.gateways[1:]:
        setattr(gateway, fault, True)
    world.run_for(7)
    lends = world.codes("lend")
    world.submit(1, 1)
    world.run_for(60)
    assert (world.codes("lend"), world.codes("recall")) == (lends, [code])


def test_room_is_kept_for_the_shoppers_of_a_host_that_is_cut_off(world):
    for gateway, rps in zip(world.gateways, (5, 5, 80), strict=True):
        gateway.rps = rps
    world.run_for(400)
    world.cut_off("host-3")
    world.run_for(30)
    pool = world.controller.observe().pool
    assert (pool.capacity.cpu_rps, pool.rankers_rps("serving")) == (2 * CPU_RPS, 4 * GPU_RPS)
    assert host(world, "host-3").assumed_rps == pytest.approx(80, abs=8)

    world.run_until_job_runs(job := world.submit(1, 4))
    world.run_for(60)
    assert 2 * CPU_RPS + (4 - world.jobs.get(job).gpus) * GPU_RPS > 90


@either_silence
def test_a_job_that_loses_its_host_runs_elsewhere_and_the_host_serves_again(world, hangs):
    (lost,) = running_on(world, job := world.submit())
    running_on(world, other := world.submit(1, 1))
    world.cut_off(lost, hangs)
    assert world.run_until(lambda: world.jobs.get(job).attempts == 2) < 50
    assert lost not in world.jobs.get(job).hosts
    assert world.jobs.get(other).attempts == 1
    assert host(world, lost).state == "silent"

    world.reconnect(lost)
    assert world.run_until(lambda: world.uses().count("serving") == 3) < 10
    assert list(world.leases_of(job)) == world.jobs.get(job).hosts
    assert sorted(world.codes("host")) == ["gateway_back", "gateway_out", "host_back", "host_out"]
    last = world.submit(2, 2)
    assert world.run_until(lambda: world.jobs.get(last).state == "running") < 20


def test_an_attempt_that_lives_on_is_disowned_well_before_the_next_starts(world):
    old = world.run_until_job_runs(job := world.submit()).request
    assert old.loan_file.read_text().strip() == old.loan_id
    world.cut_off(*world.jobs.get(job).hosts)
    world.run_until(lambda: old.loan_file.read_text().strip() != old.loan_id)
    assert world.run_until(lambda: world.jobs.get(job).attempts == 2) >= TAKES_EFFECT_S - 0.1
    assert world.run_until_job_runs(job).request.loan_id == old.loan_file.read_text().strip()


@either_silence
def test_a_silent_host_holds_up_no_other_hosts_recall(world, hangs):
    for gateway in world.gateways:
        gateway.rps = 1
    world.run_for(200)
    assert len(running_on(world, world.submit(6, 6))) == 3
    world.cut_off("host-2", hangs)
    world.order("recall")
    world.run_until(lambda: world.uses().count("serving") == 4, POLICY.recall_deadline_s)


@either_silence
def test_a_controller_starts_and_lends_with_a_host_down(world, hangs):
    world.kill_controller()
    world.cut_off("host-1", hangs)
    world.start_controller()
    job = world.submit()
    assert world.run_until(lambda: world.jobs.get(job).state == "running") < 25
    assert "host-1" not in world.jobs.get(job).hosts
    assert host(world, "host-1").assumed_rps == pytest.approx(5, abs=1)

    world.jobs.cancel(job, "a test")
    world.leases_of(job).popitem()[1].exit_code = 0
    world.reboot("host-1")
    world.run_until(world.all_serve, within_s=20)


@either_silence
def test_a_chassis_site_lends_on_while_a_serving_host_is_out(new_world, hangs):
    world = chassis_world(new_world)
    world.cut_off("host-1", hangs)
    world.run_for(12)
    world.run_until_job_runs(job := world.submit(1, 3))
    world.run_for(60)
    assert (world.owners(), world.jobs.get(job).gpus) == (["host-1", "host-3", "host-3"], 2)


def test_a_lent_gpu_whose_home_goes_silent_trains_on(new_world):
    world = chassis_world(new_world)
    world.run_until_job_runs(job := world.submit(3, 3))
    world.cut_off("host-1")
    world.run_for(90)
    assert (world.jobs.get(job).state, world.jobs.get(job).attempts) == ("running", 1)


def test_a_cordon_moves_a_hosts_jobs_and_its_silence_is_then_no_problem(world, call):
    (away,) = running_on(world, job := world.submit())
    lease = world.lease(away, job)
    cordon = world.order("cordon", host=away, owner="ana", reason="fans")
    assert cordon.expires - cordon.starts == timedelta(days=30)
    assert world.controller.observe().pool.rankers_rps("serving", "recalled") == 4 * GPU_RPS
    world.run_until(lambda: world.jobs.get(job).attempts == 2, within_s=20)
    assert (lease.told_to_stop, world.jobs.get(job).breakdowns) == (True, 0)
    assert away not in world.jobs.get(job).hosts

    world.cut_off(away)
    world.run_for(10)
    assert host(world, away).assumed_rps == pytest.approx(5, abs=1)
    world.run_for(60)
    status = call("GET", "/api/v1/status").json()
    assert (status["problems"], host(world, away).assumed_rps) == ([], 0)
    assert f"ana's cordon of {away} (fans)" in host(world, away).note

    world.call(world.overrides.end_overrides, OverrideEnding(kinds=["cordon"], host=away))
    (problem,) = call("GET", "/api/v1/status").json()["problems"]
    assert problem.startswith(f"{away} is out")
    assert f"gputide hosts cordon {away}" in problem


def test_assumed_load_is_shown_as_such_and_never_as_counted(world, call):
    world.gateways[2].down = True
    world.run_for(20)
    status = call("GET", "/api/v1/status").json()
    assert status["requests_per_s"] == pytest.approx(10, abs=1)
    assert status["forecast"]["peak_rps"] > 14
    (problem,) = status["problems"]
    assert problem.startswith("host-3's gateway at")
    assert f"kept ready for {status['hosts'][2]['assumed_rps']:g} req/s more" in problem


def test_cordoned_hosts_are_not_among_those_that_must_be_heard(world):
    for name in ("host-2", "host-3"):
        world.cut_off(name)
    job = world.submit(1, 1)
    world.run_for(60)
    assert world.jobs.get(job).attempts == 0
    world.order("cordon", host="host-3")
    assert running_on(world, job) == ["host-1"]


def test_a_cordon_of_the_training_host_ends_all_lending(new_world):
    world = chassis_world(new_world)
    world.run_until_job_runs(job := world.submit(3, 3))
    world.order("cordon", host="host-3")
    world.run_until(world.all_serve)
    world.run_for(60)
    assert (world.all_serve(), world.jobs.get(job).state) == (True, "queued")
    assert "cordon of host-3" in world.controller.decision.reason
    assert "It is the training host, so no GPU is lent" in host(world, "host-3").note


def test_a_host_that_the_site_lacks_is_refused(world, call):
    with pytest.raises(UsageError, match="no host 'host-9'; this site has host-1, host-2, host-3"):
        world.order("cordon", host="host-9")
    assert [h["state"] for h in call("GET", "/api/v1/hosts").json()["hosts"]] == ["up"] * 3


def test_a_retraining_on_the_cpu_leaves_a_cordoned_host(new_world):
    world = new_world(gpus=0, hosts=2)
    (away,) = running_on(world, job := world.submit(1, 1, command=None))
    world.order("cordon", host=away)
    world.run_until(lambda: world.jobs.get(job).attempts == 2, within_s=20)
    assert away not in world.jobs.get(job).hosts
