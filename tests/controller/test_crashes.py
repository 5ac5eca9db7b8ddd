"""Controllers that die or have a twin, and GPUs that are not where they were left."""

import pytest

from gputide.controller.devices.steps import Step
from gputide.fabric.errors import FencedError
from gputide.fabric.telemetry.readings import GpuReading
from tests.controller.fakes import DirectClient
from tests.controller.world import RUSH_RPS

LEND = [("training", step) for step in Step if step is not Step.START_RANKER]
RECALL = [("serving", step) for step in Step if step is not Step.REACH_TARGET]


def move_by_hand(world, host):
    """As a chassis's own console does, with no thought for who holds the GPU."""
    gpu = world.chassis.gpus[0]
    gpu.host, gpu.held = host, False


def gpu_1(call):
    return call("GET", "/api/v1/gpus").json()["gpus"][0]


@pytest.mark.parametrize(("goal", "step"), [*LEND, *RECALL])
def test_a_controller_killed_in_any_step_leaves_each_gpu_with_one_owner(new_world, goal, step):
    world = new_world(move_s=20 if step in (Step.DETACH, Step.ATTACH) else 1)
    job, mover = world.submit(), world.movers["gpu-1"]
    if goal == "serving":
        world.run_until_job_runs(job)
        world.gateway.rps = RUSH_RPS
    world.run_until(lambda: (mover.goal, mover.step) == (goal, step))
    world.run_for(0.5 if step in (Step.DETACH, Step.ATTACH) else 0)  # The chassis has the write.

    world.kill_controller()
    world.gateway.rps = RUSH_RPS
    world.start_controller()
    world.run_until(world.all_serve)
    world.run_for(8 if step is Step.DETACH else 0)

    assert world.all_serve()
    assert world.jobs.get(job).state == "queued"
    assert world.codes("quarantine") == []


def test_a_second_controller_is_obeyed_only_once_the_first_is_silent(world):
    second = [DirectClient(host, "elsewhere:/state") for host in world.hosts.values()]
    world.run_for(40)
    for client in second:
        with pytest.raises(FencedError, match="obeys the controller control:/state"):
            world.loop.run_until_complete(client.end_lease("serve-gpu-1"))

    world.kill_controller()
    world.run_for(31)
    world.start_controller("elsewhere:/state")
    world.run_until(world.all_serve)

    world.kill_controller()
    with pytest.raises(FencedError, match="another controller runs this site"):
        world.start_controller()


def test_a_controller_that_was_replaced_while_it_waited_writes_nothing_to_the_chassis(world):
    world.submit()
    world.hosts["host-1"].release_s = 0.5
    world.run_until(lambda: world.movers["gpu-1"].step is Step.DETACH)
    world.hosts["host-1"].start_agent()
    world.hosts["host-1"].services.fence.admit("elsewhere:/state")
    world.run_for(1)
    assert world.owners() == ["host-1", "host-2"]
    assert "obeys the controller elsewhere" in world.movers["gpu-1"].health.problem


@pytest.mark.parametrize("host", ["host-2", None])
def test_a_gpu_moved_by_hand_is_left_alone_until_an_operator_asks_for_it(world, call, host):
    move_by_hand(world, host)
    world.run_until(lambda: world.uses() == ["quarantined", "serving"])
    assert "gputide gpus move gpu-1 host-1" in gpu_1(call)["way_back"]
    assert (len(world.gateway.rankers), world.hosts["host-1"].agent.leases()) == (1, [])

    world.kill_controller()
    world.start_controller()
    world.run_for(35)
    assert (world.owners()[0], world.codes("quarantine")) == (host, ["moved_by_hand"] * 2)

    world.order("move", gpu="gpu-1", host="host-1")
    world.run_until(world.all_serve, within_s=10)


def test_a_gpu_that_is_put_back_by_hand_serves_again(world):
    move_by_hand(world, None)
    world.run_until(lambda: world.uses()[0] == "quarantined")
    move_by_hand(world, "host-1")
    world.run_until(world.all_serve)


@pytest.mark.parametrize("mishap", ["moved by hand", "fell off the bus"])
def test_the_night_goes_on_without_a_gpu_that_is_lost_in_a_loan(new_world, mishap):
    world = new_world(gpus=3)
    job = world.submit(gpus=1, at_most=3)
    world.run_until_job_runs(job)
    assert world.jobs.get(job).gpus == 3
    uuid = world.chassis.gpus[0].uuid
    if mishap == "moved by hand":
        move_by_hand(world, None)
    else:
        for host in world.hosts.values():
            host.hardware.fallen_off.add(uuid)
        world.hosts["host-3"].hardware.telemetry = [GpuReading(uuid, lost=True)]

    world.run_until(lambda: world.jobs.get(job).gpus == 2)
    assert world.uses() == ["quarantined", "training", "training"]


def test_the_gpu_of_a_silent_host_is_not_detached_and_returns_with_it(world, call):
    world.hosts["host-1"].down = True
    moved = call("POST", "/api/v1/gpus/gpu-1/move", json={"host": "host-2", "force": True})
    assert moved.status_code == 201
    world.run_for(40)
    assert world.owners() == ["host-1", "host-2"]
    assert gpu_1(call)["use"] == "quarantined"
    assert "bring that host or its agent back" in gpu_1(call)["way_back"]
    (problem,) = call("GET", "/api/v1/status").json()["problems"]
    assert problem.startswith("host-1 is out: the agent on host-1 does not answer.")

    world.hosts["host-1"].down = False
    world.run_until(lambda: (world.owners()[0], world.uses()[0]) == ("host-2", "serving"))


def test_no_ranker_starts_on_a_host_that_has_gpus_to_release(new_world):
    world = new_world(gpus=3)
    world.run_until_job_runs(world.submit(3, 3))
    hardware, release = world.hosts["host-3"].hardware, world.hosts["host-3"].hardware.release
    leases_at_release = {}

    def note_leases(uuid):
        leases_at_release.setdefault(uuid, world.hosts["host-3"].agent.leases())
        release(uuid)

    hardware.release = note_leases
    world.hosts["host-3"].release_s = 3
    world.order("recall")
    world.run_until(world.all_serve)
    assert list(leases_at_release.values()) == [[], []]
