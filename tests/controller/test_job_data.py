"""Staging, recording, and loans that follow a diagnosis."""

import pytest

from gputide.api.diagnosis import Diagnosis
from gputide.api.jobs import Job, JobLedger
from gputide.controller.jobs import sizing
from gputide.controller.jobs.monitor import StallClock
from gputide.fabric.telemetry.readings import GpuReading
from gputide.recording.telemetry import read_samples
from tests.controller.world import QUIET_RPS, RUSH_RPS


@pytest.fixture
def world(new_world, tmp_path):
    return new_world(f'agent.data_dirs=["{tmp_path}/disk-100", "{tmp_path}/disk-900"]')


def copies(world):
    return [path.read_text() for path in world.state.root.glob("disk-*/*/job-*/events.parquet")]


def test_no_gpu_is_lent_until_the_data_is_on_the_fastest_disk(world):
    world.hosts["host-2"].disks.paused = True
    job = world.submit()
    world.run_for(12)
    assert (world.codes("lend"), world.controller.decision.code) == ([], "data")

    world.hosts["host-2"].disks.paused = False
    lease = world.run_until_job_runs(job)
    assert "/disk-900/" in lease.request.env["GPUTIDE_DATA_DIR"]
    world.run_for(5)
    lease.exit_code = 0
    world.run_until(lambda: not copies(world), within_s=5)
    samples = read_samples(world.state.jobs / job / "telemetry.jsonl")
    assert [(s.num_gpus, s.job.cores_used, s.disk_speed.mb_per_s) for s in samples] == [
        (2, 1.5, 900)
    ] * 2


def test_data_is_fresh_at_the_first_start_and_then_changes_only_by_erasure(world):
    world.gateway.rps = RUSH_RPS
    world.run_for(2)
    job = world.submit()
    world.run_for(15)
    world.gateway.rps, world.workspaces.events = QUIET_RPS // 2, "the whole day's events"
    world.run_until_job_runs(job)
    assert (copies(world), world.workspaces.exports) == (["the whole day's events"], 2)

    world.order("recall", lasts="15s")
    (world.state.jobs / job / "data" / "events.parquet").write_text("all but one shopper's")
    world.run_until(lambda: copies(world) == ["all but one shopper's"], within_s=12)
    world.kill_controller()
    world.start_controller()
    world.run_until_job_runs(job)
    assert (copies(world), world.workspaces.exports) == (["all but one shopper's"], 2)


def test_a_job_waits_for_room_that_will_be_free_and_fails_if_none_will(world):
    world.hosts["host-2"].disks.room = {"disk-900": 0, "disk-100": 30}
    first, second = world.submit(), world.submit()
    lease = world.run_until_job_runs(first)
    world.run_for(3)
    assert "/disk-100/" in lease.request.env["GPUTIDE_DATA_DIR"]
    assert world.controller.staging.unfit_hosts(second) == {"host-2"}

    world.hosts["host-2"].disks.room["disk-100"], lease.exit_code = 0, 0
    world.run_until(lambda: world.jobs.get(second).finished)
    assert "disk-900 has 0.0 MB free, and the data needs" in world.jobs.get(second).reason


def test_a_cap_gives_gpus_back_expires_and_is_passed_on(new_world, monkeypatch):
    monkeypatch.setattr(sizing, "_LOOK_S", 2)
    monkeypatch.setattr(sizing, "_EXPIRY_S", 15)
    world = new_world()
    found = Diagnosis(bottleneck="storage", summary="", name="job-1", useful_gpus=1)
    world.workspaces.diagnosis = lambda job: found
    job = world.submit(1, command=None)
    world.run_until(lambda: world.jobs.get(job).attempts == 2)
    assert world.jobs.get(job).reason == "started on 1 GPU, as more would sit idle"
    assert (world.codes("recall"), world.codes("job").count("capped")) == (["surplus"], 1)

    world.run_until(lambda: world.jobs.get(job).gpus == 2, within_s=90)
    world.run_until_job_runs(job).exit_code = 0
    world.run_until(lambda: world.jobs.get(job).finished)
    tomorrow, needs_two = world.submit(1, command=None), world.submit(2, command=None)
    assert len(world.run_until_job_runs(tomorrow).request.gpus) == 1
    world.run_for(2)
    assert world.jobs.get(needs_two).most_gpus == 2


@pytest.mark.parametrize("prints", [True, False])
def test_restarts_do_not_hide_a_stall(prints):
    """Each attempt prints and touches its GPU as it starts, and ends before the limit."""
    ledger, verdicts = JobLedger(), []
    for _ in range(2):
        clock = StallClock(100, ledger)
        for second in range(70):
            clock.run(1, [GpuReading("a", 0.3 if second == 5 or not prints else 0)], lent=1)
            clock.saw(second if prints else min(second, 5))
        verdicts.append(clock.verdict())
        ledger = JobLedger(silent_s=clock.silent_s, idle_s=clock.idle_s)
    assert verdicts[0] is None
    assert ("GPUs were idle" if prints else "printed nothing") in verdicts[1]


@pytest.mark.parametrize(
    ("caps", "ran_s", "useful", "lifted"),
    [
        (1, 700, 2, True),
        (1, 700, None, True),
        (1, 700, 1, False),
        (1, 699, 2, False),
        (2, 700, 2, False),
        (2, 1300, 2, True),
        (0, 700, 2, False),
    ],
)
def test_a_cap_that_has_held_is_lifted_once_its_limit_eases(caps, ran_s, useful, lifted):
    ledger = JobLedger(caps=caps, capped_at_s=100)
    job = Job.model_construct(useful_gpus=1, ran_s=ran_s, ledger=ledger)
    assert sizing.why_to_lift(job, useful) == ("as its limit has eased" if lifted else None)
