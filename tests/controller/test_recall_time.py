"""A large loan takes longer to come home, as the chassis moves one GPU at a time."""

import pytest

from gputide.base.errors import UsageError

SLOW_CHASSIS = {"gpus": 8, "move_s": 20}


def lend_and_recall(world, gpus):
    """Returns the recall's times."""
    before, job = world.controller.recalls.last, world.submit(1, at_most=gpus)
    world.run_until(lambda: world.jobs.get(job).state == "running", within_s=300)
    world.call(world.controller.cancel, job)
    world.run_until(lambda: world.controller.recalls.last != before, within_s=300)
    return world.controller.recalls.last


def horizon_s(world):
    world.run_for(1)
    return world.controller.observe().outlook.horizon_s


def test_one_short_recall_does_not_shorten_the_horizon_of_a_large_loan(new_world):
    world = new_world("policy.recall_deadline_s=240", "sim.move_s=20", **SLOW_CHASSIS)
    assert lend_and_recall(world, 1).took_s < 10
    foreseen_s = horizon_s(world)

    recall = lend_and_recall(world, 8)
    assert recall.gpus == 8
    assert recall.took_s < foreseen_s < 1.5 * recall.took_s

    world.submit(1, at_most=1)
    assert horizon_s(world) < 20


def test_no_more_is_lent_than_can_return_by_the_deadline(new_world):
    world = new_world("policy.recall_deadline_s=100", "sim.move_s=20", **SLOW_CHASSIS)
    recall = lend_and_recall(world, 8)
    assert (recall.gpus, recall.took_s < 100) == (5, True)


def test_a_chassis_that_proves_slow_shrinks_the_next_loan(new_world):
    world = new_world("policy.recall_deadline_s=60", **SLOW_CHASSIS)
    waiting = world.submit(8, at_most=8, priority=-1)
    world.order("cordon", gpu="gpu-1", lasts="40s")
    assert lend_and_recall(world, 2).gpus == 2

    world.run_for(10)
    assert world.jobs.get(waiting).attempts == 0
    assert "no more than 3 GPUs can return within" in world.controller.decision.reason
    with pytest.raises(UsageError, match=r"can lend at most 3;.*policy\.recall_deadline_s"):
        world.submit(4, at_most=4)


def ray_is_down(world, seconds):
    world.scaler.down = True
    world.run_for(seconds)
    world.scaler.down = False


def the_shared_folder_hangs(world, seconds):
    """No ranker can load its model meanwhile."""
    world.gateway.never_warm = {gpu.uuid for gpu in world.pool.gpus}
    world.loop.thread_s = seconds
    world.loop.create_task(world.controller.cluster.poll_folder(lambda: None))
    world.run_for(seconds)
    world.gateway.never_warm, world.loop.thread_s = set(), 0


@pytest.mark.parametrize("fault", [ray_is_down, the_shared_folder_hangs])
def test_a_first_recall_that_met_a_fault_shrinks_no_loan_also_after_a_restart(world, fault):
    job = world.submit()
    world.run_until_job_runs(job)
    world.call(world.controller.cancel, job)
    fault(world, 100)
    world.run_until(lambda: world.controller.recalls.last)
    assert world.controller.recalls.last.took_s > 100

    world.kill_controller()
    world.start_controller()
    world.run_until_job_runs(world.submit(2))


def test_recalls_of_other_gpus_are_not_taken_for_the_sites_own(new_world):
    world = new_world(gpus=2, hosts=1)
    world.run_until_job_runs(world.submit()).exit_code = 0
    world.run_until(lambda: world.controller.recalls.last)
    world.kill_controller()
    world.start_controller()
    assert world.controller.lender.recall_estimate.slowest_s(2)

    others = tuple(gpu.model_copy(update={"uuid": f"{gpu.uuid}-new"}) for gpu in world.pool.gpus)
    world.pool = world.pool.model_copy(update={"gpus": others})
    for _ in range(2):
        world.kill_controller()
        world.start_controller()
        assert world.controller.lender.recall_estimate.slowest_s(2) is None
