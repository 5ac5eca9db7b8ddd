"""A job's turn on lent GPUs, and the ways in which it ends."""

import pytest

from gputide.base.errors import GputideError, UsageError
from tests.controller.world import POLICY, QUIET_RPS, RUSH_RPS


def test_a_job_that_fails_is_not_run_again(world):
    job = world.submit()
    world.run_until_job_runs(job).exit_code = 3
    world.run_until(world.all_serve)

    failed = world.jobs.get(job)
    assert (failed.state, failed.exit_code, failed.attempts) == ("failed", 3, 1)
    assert f"gputide jobs logs {job}" in failed.reason
    assert sorted(path.name for path in (world.state.jobs / job).iterdir()) == [
        "code",
        "loan",
        "run",
    ]


def test_a_running_job_that_is_cancelled_is_killed_without_grace(world):
    job = world.submit()
    lease = world.run_until_job_runs(job)
    lease.obeys = False
    world.controller.cancel(job)

    assert world.run_until(lambda: lease.state == "dead") < 2
    world.run_until(world.all_serve)
    assert world.codes("job") == ["queued", "running", "cancelled"]


def test_a_job_cancelled_while_its_data_is_copied_neither_runs_nor_leaves_the_copy(world):
    world.loop.thread_s = 5
    job = world.submit()
    world.run_for(2)
    world.controller.cancel(job)

    world.run_for(30)
    assert world.codes("lend") == []
    assert sorted(path.name for path in (world.state.jobs / job).iterdir()) == ["code", "run"]


def test_a_job_that_has_ended_cannot_be_cancelled(world):
    world.jobs.start(job := world.submit(), 2, "loan-1")
    world.jobs.finish(job, "succeeded", "succeeded")
    with pytest.raises(UsageError, match="has already succeeded"):
        world.controller.cancel(job)


def test_a_job_that_stops_when_told_resumes_in_the_same_folder_whatever_its_exit_code(world):
    job = world.submit()
    first = world.run_until_job_runs(job)
    world.gateway.rps = RUSH_RPS
    world.run_until(world.all_serve)
    assert world.jobs.get(job).reason == "queued again: it stopped for the recall"
    assert (world.state.jobs / job / "data").exists()

    world.gateway.rps = QUIET_RPS
    second = world.run_until_job_runs(job)
    assert second.request.env["GPUTIDE_RUN_DIR"] == first.request.env["GPUTIDE_RUN_DIR"]
    assert world.jobs.get(job).attempts == 2


def test_a_job_that_ignores_the_recall_is_killed_at_job_stop_s(world):
    job = world.submit()
    lease = world.run_until_job_runs(job)
    lease.obeys = False
    world.gateway.rps = RUSH_RPS
    world.run_until(lambda: world.codes("recall"))

    assert world.run_until(lambda: lease.state == "dead") == pytest.approx(POLICY.job_stop_s, abs=1)
    world.run_until(world.all_serve)
    assert world.jobs.get(job).state == "queued"
    assert "was killed" in world.jobs.get(job).reason


def test_two_jobs_in_a_row_share_one_trip(world):
    first, second = world.submit(), world.submit()
    world.run_until_job_runs(first).exit_code = 0
    lease = world.run_until_job_runs(second)

    assert world.jobs.get(first).state == "succeeded"
    assert lease.job.cwd == world.state.jobs / second / "code"
    assert world.codes("recall") == []


def test_a_smaller_second_job_sends_the_rest_home(world):
    first, second = world.submit(), world.submit(1, at_most=1)
    world.run_until_job_runs(first).exit_code = 0
    world.run_until_job_runs(second)
    world.run_until(lambda: world.uses() == ["serving", "training"])
    assert world.codes("recall") == ["surplus"]


def test_a_job_never_inherits_the_lease_and_the_exit_code_of_the_one_before(world):
    first, second = world.submit(), world.submit()
    old = world.run_until_job_runs(first)
    old.exit_code, old.refusals_to_end = 0, 1
    new = world.run_until_job_runs(second)
    world.run_for(2)

    assert new is not old
    assert world.jobs.get(second).state == "running"


def test_a_job_whose_lease_dies_runs_again(world):
    job = world.submit()
    world.run_until_job_runs(job).state = "dead"
    world.run_until(lambda: world.codes("recall"))
    world.run_until_job_runs(job)

    assert world.codes("recall") == ["loan_failed"]
    assert world.jobs.get(job).attempts == 2


@pytest.mark.parametrize(("silence_s", "attempts"), [(5, 1), (40, 2)])
def test_only_a_long_silence_of_the_agent_ends_a_loan(world, silence_s, attempts):
    job = world.submit()
    world.run_until_job_runs(job)
    world.hosts["host-2"].down = True
    world.run_for(silence_s)
    world.hosts["host-2"].down = False
    world.run_until_job_runs(job)

    assert world.jobs.get(job).attempts == attempts


def test_a_job_whose_folder_never_gets_ready_fails(new_world):
    world = new_world("policy.job_stall_s=20")
    world.loop.thread_s = 1000
    job = world.submit()
    world.run_until(lambda: world.jobs.get(job).state == "failed")
    world.run_until(world.all_serve)


@pytest.mark.parametrize("error", [GputideError("the disk is full"), KeyError("the disk is full")])
def test_a_job_whose_folder_cannot_be_made_fails_and_the_controller_lives(world, error):
    world.workspaces.error = error
    job = world.submit()
    world.run_for(2)

    assert world.jobs.get(job).state == "failed"
    assert "the disk is full" in world.jobs.get(job).reason
    assert world.all_serve()
