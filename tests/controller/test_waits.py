"""No job waits, and no GPU idles, for a reason that need not hold it up. And each is told why."""

import asyncio
from functools import partial

import pytest

from gputide.admin.start_estimates import StartEstimates
from gputide.config.plan import Pool
from gputide.fabric.staging.copies import StagedCopy, StagingReport
from gputide.lending.allocation import Grant
from gputide.lending.snapshot import JobView, LoanView
from tests.controller.world import POLICY

AN_AGE_S = 300


@pytest.fixture
def world(new_world):
    return new_world(gpus=4, hosts=2)


def slow_builds(world, job, hosts):
    """On these hosts the job's packages take an age to build."""
    built_at_s, building = (
        world.clock() + AN_AGE_S,
        StagedCopy(problem="its packages are being built"),
    )

    def keep(stage, wanted):
        copies = stage(wanted).copies
        is_building = job in copies and world.clock() < built_at_s
        return StagingReport(copies=copies | {job: building} if is_building else copies)

    for name in hosts:
        stager = world.hosts[name].services.stager
        stager.keep = partial(keep, stager.keep)


def slow_exports(world, seconds):
    in_thread = world.workspaces.in_thread

    async def slowly(work, *arguments):
        await asyncio.sleep(seconds if work == world.workspaces.prepare else 0)
        return await in_thread(work, *arguments)

    world.workspaces.in_thread = slowly


def runs(world, job):
    return lambda: world.jobs.get(job).state == "running"


def told(world, job):
    return StartEstimates(world.controller).explain(world.jobs.get(job))


def test_a_slow_build_is_overtaken_and_then_takes_its_turn(world):
    slow_builds(world, slow := world.submit(4, 4), world.hosts)
    world.run_until(runs(world, world.submit(1, 1)), within_s=AN_AGE_S / 2)
    assert "its packages are being built" in told(world, slow).reason
    world.run_until(runs(world, slow), within_s=AN_AGE_S)


def test_one_slow_host_keeps_no_job_from_starting_on_the_others(world):
    slow_builds(world, job := world.submit(1, 4), ["host-1"])
    world.run_until(runs(world, job), within_s=AN_AGE_S / 2)
    assert world.jobs.get(job).hosts == ["host-2"]


def test_fresh_data_for_a_fast_host_never_calls_off_a_slow_hosts_build(world):
    slow_builds(world, job := world.submit(4, 4), ["host-1"])
    world.run_for(AN_AGE_S - 10)
    assert world.workspaces.exports == 1
    world.run_until(runs(world, job))
    assert world.workspaces.exports == 2


def test_a_slow_export_holds_back_no_gpu_from_a_job_that_is_ready(world):
    world.run_until_job_runs(ready := world.submit(4, 4))
    world.order("recall", lasts="20s")
    world.run_until(world.all_serve)
    slow_exports(world, AN_AGE_S)
    world.submit(4, 4, priority=1)
    world.run_until(runs(world, ready), within_s=AN_AGE_S / 2)


def test_a_gpu_that_is_stuck_on_its_way_home_keeps_no_job_from_the_others(world):
    world.gateway.never_warm.add(stuck := world.pool.gpus[0].uuid)
    world.lease("host-1", "serve-gpu-1").state = "dead"
    world.run_for(45)
    world.run_until(runs(world, job := world.submit(1, 4)))
    assert stuck not in world.controller.runner.loans[job].leases.uuids


def test_a_job_that_starts_after_a_claim_does_not_put_off_the_give_way(world):
    scheduler, claimed_s = world.controller.scheduler, world.clock()

    def claim_against(began_s):
        return Grant(JobView("large", 4, 4), (), (JobView("small", 1, 1, loan=LoanView(began_s)),))

    scheduler.follow([claim_against(claimed_s)], gate_is_open=True)
    assert scheduler.gives_way_at_s(claim_against(claimed_s + 9)) == claimed_s + 2 * POLICY.calm_s


def test_a_dead_host_is_not_blamed_for_a_wait_that_the_load_causes(world):
    world.cut_off("host-2")
    world.order("freeze", lasts="1h")
    job = world.submit(1, 1)
    world.run_for(10)
    assert "its data" not in told(world, job).reason
    assert told(world, job).may_start


def test_no_start_is_promised_to_a_job_that_needs_a_silent_host(world):
    world.hosts["host-2"].down = True
    world.run_for(7)
    job = world.submit(4, 4)
    world.run_for(5)
    assert "host-2 does not answer" in told(world, job).reason
    assert told(world, job).may_start is None


def test_a_job_whose_loan_is_ending_is_not_told_that_it_has_begun(world):
    world.run_until_job_runs(job := world.submit())
    world.order("recall", lasts="1h")
    world.run_until(lambda: world.jobs.get(job).state == "queued")
    assert told(world, job).reason.startswith("its last loan is ending")


def test_a_retraining_is_told_when_no_host_can_take_it(new_world):
    world = new_world(gpus=0, hosts=1)
    world.order("cordon", host="host-1")
    job = world.submit(1, None, command=None)
    world.run_for(5)
    assert told(world, job).reason.startswith("every host is silent or cordoned")


def test_a_retraining_queued_before_the_site_had_gpus_runs_beside_their_loans(world):
    world.run_until_job_runs(world.submit())
    world.jobs.amend(job := world.submit(1, None, command=None), min_gpus=0, max_gpus=0)
    world.run_until(runs(world, job))


def test_a_move_is_forgotten_when_the_site_no_longer_has_a_chassis(new_world):
    world = new_world()
    world.order("move", gpu="gpu-1", host="host-2", lasts="1d", force=True)
    world.kill_controller()
    world.pool = Pool(gpus=world.pool.gpus, training_host=None)
    world.start_controller()
    world.run_until(world.all_serve)
    assert world.controller.overrides.standing() == []
