"""A controller that is started again takes over the loan that it finds."""

import pytest

from tests.controller.world import POLICY, RUSH_RPS


def test_a_job_runs_on_and_can_be_recalled_at_once(new_world):
    world = new_world("policy.min_serving_gpus=1", gpus=3)
    lease = world.run_until_job_runs(job := world.submit())
    world.kill_controller()
    world.run_for(100)
    world.gateway.down = True  # Its first decisions come before any reading.
    world.start_controller()
    world.run_for(1)
    world.gateway.down = False
    world.run_for(8)
    assert (lease.told_to_stop, world.codes("recall")) == (False, [])

    world.gateway.rps = RUSH_RPS
    assert world.run_until(lambda: lease.told_to_stop) < 3
    world.run_until(world.all_serve)
    assert (world.jobs.get(job).state, world.jobs.get(job).ran_s > 109) == ("queued", True)


@pytest.mark.parametrize(
    ("meanwhile", "state"),
    [
        ({"exit_code": 0}, "succeeded"),
        ({"exit_code": 3}, "failed"),
        ({"exit_code": 0, "told_to_stop": True}, "queued"),
        ({"exit_code": 1, "state": "dead"}, "queued"),
    ],
)
def test_a_job_that_ended_meanwhile_gets_its_real_outcome(world, meanwhile, state):
    lease = world.run_until_job_runs(job := world.submit())
    world.kill_controller()
    vars(lease).update(meanwhile)
    world.start_controller()
    world.run_for(1)
    assert (world.jobs.get(job).state, world.jobs.get(job).attempts) == (state, 1)
    world.run_until(world.all_serve)


def test_a_recall_under_way_keeps_its_deadline(world):
    lease = world.run_until_job_runs(world.submit())
    lease.obeys = False
    world.gateway.rps, quiet_rps = RUSH_RPS, world.gateway.rps
    world.run_until(lambda: world.codes("recall"))
    world.kill_controller()
    world.gateway.rps = quiet_rps
    world.run_for(4)
    world.start_controller()

    took_s = 4 + world.run_until(lambda: lease.state == "dead")
    assert took_s == pytest.approx(POLICY.job_stop_s, abs=1)
    world.run_until(world.all_serve)
