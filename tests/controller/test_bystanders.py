"""A job on the training host that has another job's GPU open gets its chance to save."""

import pytest

from tests.controller.world import POLICY


@pytest.mark.parametrize("obeys", [True, False])
def test_it_is_asked_to_stop_and_resumes_while_a_third_job_goes_on(new_world, obeys):
    world = new_world(gpus=4)
    jobs = [world.submit(1, 1) for _ in range(3)]
    leases = {job: world.run_until_job_runs(job) for job in jobs}
    homes = {gpu.uuid: gpu for gpu in world.pool.gpus}
    recalled = next(job for job in jobs if homes[leases[job].request.gpus[0]].home != "host-4")
    holder, third = (job for job in jobs if job != recalled)
    gpu = homes[leases[recalled].request.gpus[0]]
    leases[holder].obeys = obeys
    world.hosts["host-4"].hardware.bystanders = [leases[holder]]
    # No GPU is left for the recalled job to go on with.
    world.order("cordon", gpu="gpu-3")

    world.order("cordon", gpu=gpu.id)
    world.run_until(lambda: leases[holder].told_to_stop, within_s=5)
    world.run_until(lambda: world.movers[gpu.id].use == "serving", POLICY.recall_deadline_s - 5)
    world.run_until(lambda: world.jobs.get(holder).attempts == 2)

    how = "stopped" if obeys else "did not stop in time"
    assert any(f"it {how} for the move of {gpu.id}" in reason for reason in world.reasons())
    assert world.run_until_job_runs(holder).request.gpus == leases[holder].request.gpus
    assert world.jobs.get(holder).breakdowns == 0
    assert (leases[third].told_to_stop, world.jobs.get(third).attempts) == (False, 1)
    assert world.codes("quarantine") == []
