"""A missed call or a hung shared folder costs no job its work, and keeps no GPU idle."""

import asyncio
import socket
from pathlib import Path

import pytest

from gputide.controller.jobs import attempt, preparer, staging
from gputide.controller.silence import AGENT_SILENCE_S
from gputide.fabric.errors import AgentSilentError
from gputide.serving.control import RankerScaler


def hang(world, name):
    """Returns the threads that are parked, in a list that grows."""
    run, parked = world.loop.run_in_executor, []

    def run_or_park(executor, function, *arguments):
        if f"Workspaces.{name} " not in repr(function):
            return run(executor, function, *arguments)
        parked.append(world.loop.create_future())
        return parked[-1]

    world.loop.run_in_executor = run_or_park
    return parked


def erase_a_shopper(world, job, room):
    world.hosts["host-2"].disks.room = room
    (world.state.jobs / job / "data" / "events.parquet").write_text("all but one shopper's")


@pytest.mark.parametrize(("silent_s", "state"), [(3, "succeeded"), (99, "queued")])
def test_a_new_controller_waits_a_while_for_a_silent_agent(world, silent_s, state):
    lease, host = world.run_until_job_runs(job := world.submit()), world.hosts["host-2"]
    world.kill_controller()
    lease.exit_code, host.down, began_s = 0, True, world.clock()
    world.loop.call_later(silent_s, setattr, host, "down", False)
    world.start_controller()
    assert world.clock() - began_s == pytest.approx(min(silent_s, AGENT_SILENCE_S), abs=1)
    world.run_for(1)
    assert (world.jobs.get(job).state, world.jobs.get(job).attempts) == (state, 1)


def test_a_job_is_asked_to_stop_again_after_a_missed_call(world):
    lease = world.run_until_job_runs(job := world.submit())
    agent = world.ports.devices["host-2"]

    async def miss_once(name):
        del agent.ask_job_to_stop
        raise AgentSilentError("no answer")

    agent.ask_job_to_stop = miss_once
    world.order("recall")
    world.run_until(lambda: world.jobs.get(job).state == "queued")
    assert (lease.told_to_stop, world.jobs.get(job).breakdowns) == (True, 0)


def test_gpus_come_home_if_the_data_cannot_be_listed(world, monkeypatch):
    monkeypatch.setattr(staging, "_LISTING_S", 3)
    job = world.submit()
    world.run_until(lambda: world.movers["gpu-1"].state == "trial")
    parked = hang(world, "listings")
    world.run_until(lambda: "training" in world.uses())
    world.run_until(world.all_serve)
    assert (world.jobs.get(job).state, len(parked)) == ("queued", 1)


def test_a_job_ends_though_its_result_cannot_be_read(world, monkeypatch):
    monkeypatch.setattr(attempt, "_READ_S", 1)
    parked = hang(world, "result")
    world.run_until_job_runs(job := world.submit()).exit_code = 0
    world.run_until(lambda: world.jobs.get(job).state == "succeeded", within_s=3)
    assert parked


def test_a_job_that_fails_while_its_lease_starts_is_not_launched(world):
    job, agent = world.submit(), world.hosts["host-2"].agent
    world.run_until(lambda: any(each.purpose == "training" for each in agent.leases()))
    lease = agent.lease(job)
    world.jobs.finish(job, "failed", "failed: its data could not be staged")
    world.run_until(lambda: lease.state == "dead", within_s=3)
    assert not lease.job


@pytest.mark.parametrize("hangs", [True, False])
def test_a_recording_that_cannot_be_read_fails_no_later_retraining(world, monkeypatch, hangs):
    monkeypatch.setattr(preparer, "_DIAGNOSIS_S", 1)
    world.jobs.start(last := world.submit(1, command=None), 1, "loan-1")
    world.jobs.finish(last, "succeeded", "succeeded")
    (world.state.jobs / last / "telemetry.jsonl").mkdir(parents=True)
    if hangs:
        hang(world, "diagnosis")
    job = world.submit(1, command=None)
    world.run_until(lambda: world.controller.staging.ready_on(job), within_s=5)


def test_a_job_follows_its_copy_to_another_disk_and_fails_if_none_has_room(new_world, tmp_path):
    world = new_world(f'agent.data_dirs=["{tmp_path}/disk-100", "{tmp_path}/disk-900"]')
    first = world.run_until_job_runs(job := world.submit())
    erase_a_shopper(world, job, {"disk-900": 0, "disk-100": 1000})
    world.run_until(lambda: world.jobs.get(job).attempts == 2)
    data = Path(world.run_until_job_runs(job).request.env["GPUTIDE_DATA_DIR"])
    assert first.told_to_stop
    assert (data / "events.parquet").read_text() == "all but one shopper's"

    world.hosts["host-2"].disks.room["disk-100"] = 0
    (data / "events.parquet").unlink()
    world.run_until(lambda: world.jobs.get(job).finished)
    assert "could not be staged" in world.jobs.get(job).reason


def test_ray_is_probed_without_a_thread():
    async def probe(address):
        await asyncio.get_running_loop().shutdown_default_executor()
        return await RankerScaler(None, address, "", "").is_up()

    with socket.socket() as head:
        head.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*head.getsockname())
        assert not asyncio.run(probe(address))
        head.listen()
        assert asyncio.run(probe(address))
