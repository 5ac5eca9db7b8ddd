"""Several jobs at once, on two hosts with two fixed GPUs each."""

import pytest

from gputide.admin.start_estimates import StartEstimates
from gputide.admin.status import StatusReporter
from gputide.base.errors import UsageError
from gputide.insight.report.incidents import find_incidents
from tests.controller.fixtures import plan_of
from tests.controller.world import POLICY

SURGE_RPS = 170


@pytest.fixture
def world(new_world):
    world = new_world(gpus=4, hosts=2)
    for host in world.hosts.values():
        host.hardware.stuck = True  # A fixed GPU is never released, so nothing may notice.
    yield world
    assert world.owners() == ["host-1", "host-1", "host-2", "host-2"]
    assert world.codes("quarantine") == []


def jobs_of_gpus(world):
    reporter = StatusReporter(plan_of(world), world.controller, world.recorder)
    return [gpu.job for gpu in reporter.gpus()]


def test_two_jobs_run_at_once_each_in_a_cluster_of_its_own(world):
    jobs = world.submit(1, at_most=1), world.submit(1, at_most=1)
    first, second = (world.run_until_job_runs(job).request.cluster for job in jobs)

    assert jobs_of_gpus(world) == [*jobs, None, None]
    assert first.token != second.token
    assert (first.head_address, second.head_address) == (None, None)
    assert world.codes("lend") == ["trial", "calm", "calm"]
    assert len({world.jobs.get(job).ledger.loan_id for job in jobs}) == 2
    assert not any(first.token in line for line in world.database.iterdump())


def test_one_job_ends_and_the_other_does_not_notice(world):
    first, second = world.submit(), world.submit()
    ending, staying = world.run_until_job_runs(first), world.run_until_job_runs(second)
    ending.exit_code = 0
    world.run_until(lambda: world.uses() == ["serving"] * 2 + ["training"] * 2)
    assert (staying.state, staying.told_to_stop) == ("ready", False)


def test_a_job_spans_hosts_as_one_cluster_and_says_what_nccl_chose(world):
    head = world.run_until_job_runs(job := world.submit(3, at_most=3))
    other = world.leases_of(job)["host-2"]

    assert world.jobs.get(job).hosts == ["host-1", "host-2"]
    assert other.request.cluster == head.request.cluster.model_copy(
        update={"head_address": head.status().address}
    )
    assert head.request.cluster.gpus_by_host == {"host-1": 2, "host-2": 1}
    assert (other.job, other.request.env["GPUTIDE_NUM_GPUS"]) == (None, "3")
    head.transport, other.transport = "rdma", "sockets"
    world.run_for(2)
    assert world.jobs.get(job).transport == "sockets"


def test_a_surge_recalls_every_loan_by_the_deadline(world):
    for job in (world.submit(1, at_most=1), world.submit(3, at_most=3)):
        world.run_until_job_runs(job).obeys = False
    world.gateway.rps = SURGE_RPS
    world.run_until(world.all_serve, within_s=POLICY.recall_deadline_s)
    assert [job.state for job in world.jobs.all()] == ["queued", "queued"]


def test_a_little_more_load_costs_only_the_job_of_lower_priority_its_gpu(world):
    low, high = world.submit(1, at_most=1), world.submit(3, at_most=3, priority=1)
    world.run_until_job_runs(low)
    lease = world.run_until_job_runs(high)
    world.order("sale", rps=60)
    world.run_until(lambda: "serving" in world.uses())
    world.run_for(30)
    assert (world.jobs.get(low).state, lease.told_to_stop) == ("queued", False)


def test_small_jobs_fill_in_for_a_large_one_and_then_give_way_to_it(world):
    first, large = world.submit(), world.submit(4, at_most=4)
    small = [world.submit(1, at_most=1) for _ in range(4)]
    lease = world.run_until_job_runs(first)
    for job in small[:2]:
        world.run_until_job_runs(job)
    lease.exit_code = 0
    world.run_for(3)
    told = StartEstimates(world.controller).explain(world.jobs.get(large))
    assert f"when {small[1]} and {small[0]} give way" in told.reason

    world.run_until_job_runs(large)
    assert [world.jobs.get(job).attempts for job in small] == [1, 1, 0, 0]


def test_a_job_grows_onto_another_host(world):
    first, elastic = world.submit(), world.submit(1, at_most=4)
    world.run_until_job_runs(elastic)
    world.run_until_job_runs(first).exit_code = 0
    world.run_until(lambda: world.jobs.get(elastic).gpus == 4, within_s=120)
    assert sorted(world.jobs.get(elastic).hosts) == ["host-1", "host-2"]


def test_a_new_controller_adopts_every_loan(world):
    jobs = world.submit(3, at_most=3), world.submit(1, at_most=1)
    leases = [world.run_until_job_runs(job) for job in jobs]
    world.kill_controller()
    world.start_controller()
    world.run_for(10)
    assert jobs_of_gpus(world) == [jobs[0]] * 3 + [jobs[1]]

    for lease in leases:
        lease.exit_code = 0
    world.run_until(world.all_serve)
    assert [(job.state, job.attempts) for job in world.jobs.all()] == [("succeeded", 1)] * 2


def test_a_lease_that_dies_on_one_host_ends_its_whole_loan_and_no_other(world):
    wide, small = world.submit(3, at_most=3), world.submit(1, at_most=1)
    head, beside = world.run_until_job_runs(wide), world.run_until_job_runs(small)
    world.leases_of(wide)["host-2"].state = "dead"
    world.run_until(lambda: world.jobs.get(wide).attempts == 2)
    assert (head.state, beside.state, beside.told_to_stop) == ("dead", "ready", False)


def test_a_job_whose_workers_another_host_killed_is_told_why(world):
    head = world.run_until_job_runs(job := world.submit(3, at_most=3))
    world.leases_of(job)["host-2"].killed_for, head.exit_code = "it used too much memory", 1
    world.run_until(lambda: world.jobs.get(job).finished)
    assert world.jobs.get(job).reason == "failed: it was killed, as it used too much memory"


def test_no_other_host_stops_a_job_before_its_first_host_knows_why(world):
    head = world.run_until_job_runs(job := world.submit(3, at_most=3))
    told = []
    world.leases_of(job)["host-2"].ask_job_to_stop = lambda: told.append(head.told_to_stop)
    world.hosts["host-1"].down = True
    world.order("recall")
    world.run_for(0.75)
    world.hosts["host-1"].down = False
    world.run_until(world.all_serve)
    assert told == [True]


def test_a_gpu_cannot_be_moved(world):
    with pytest.raises(UsageError, match="no chassis, so gpu-1 stays in host-1"):
        world.order("move", gpu="gpu-1", host="host-2")


class TestWithNoGpu:
    @pytest.fixture
    def world(self, new_world):
        return new_world("schedule.nightly=13:01", gpus=0, hosts=1)

    def test_the_nightly_retraining_runs_on_the_cpu_whatever_the_load(self, world):
        world.gateway.rps = SURGE_RPS
        world.run_until(world.jobs.all, within_s=70)
        lease = world.run_until_job_runs("job-1")
        assert (lease.request.gpus, lease.request.env["GPUTIDE_USE_GPU"]) == ([], "0")
        assert world.jobs.get("job-1").reason == "started on the CPU"
        assert world.codes("lend") == []

    def test_retrainings_take_turns_and_outlive_a_controller(self, world):
        first, second = (world.submit(1, None, command=None) for _ in range(2))
        lease = world.run_until_job_runs(first)
        world.kill_controller()
        world.start_controller()
        world.run_for(10)
        assert (lease.state, world.jobs.get(second).state) == ("ready", "queued")
        lease.exit_code = 0
        world.run_until_job_runs(second)

    def test_a_cancelled_one_ends_though_its_controller_died_first(self, world):
        lease = world.run_until_job_runs(job := world.submit(1, None, command=None))
        world.controller.cancel(job)
        world.kill_controller()
        world.start_controller()
        world.run_until(lambda: lease.state == "dead", within_s=10)

    def test_a_command_is_refused(self, world):
        with pytest.raises(UsageError, match="no GPU to lend"):
            world.submit(1, at_most=1)


def test_a_gateway_that_falls_silent_is_in_the_history_and_among_the_incidents(world):
    world.gateways[1].down = True
    world.run_for(25)
    world.gateways[1].down = False
    world.run_for(3)
    assert world.codes("host") == ["gateway_out", "gateway_back"]
    (incident,) = find_incidents(world.journal.entries(100), [])
    assert incident.reason.startswith("the gateway on host-2 has not answered")


def test_the_time_that_a_job_has_run_is_up_to_date_while_it_runs_and_once_it_is_cancelled(world):
    world.run_until_job_runs(job := world.submit())
    world.run_for(12)
    shown = StartEstimates(world.controller).explain(world.jobs.get(job))
    assert (shown.ran_s, world.controller.cancel(job).ran_s) == pytest.approx((12, 12), abs=1)
