"""What a move does when the chassis or a host is not as it seems."""

import asyncio

from gputide.config.plan import PoolGpu
from gputide.controller.devices.steps import Step
from gputide.fabric.errors import ChassisError
from gputide.serving.errors import ServingError


async def silent(*_):
    raise ChassisError("the chassis does not answer")


def test_no_ranker_starts_on_a_gpu_whose_failed_detach_may_yet_land(world):
    chassis, uuid = world.ports.fabric, world.pool.gpus[0].uuid

    async def late(_):
        world.loop.call_later(15, world.chassis.detach, uuid)
        raise ChassisError("gpu-1 was not detached")

    chassis.detach = late
    world.submit()
    world.run_until(lambda: world.movers["gpu-1"].health.problem)
    world.order("recall")
    world.run_for(16)
    world.run_until(world.all_serve)


def test_a_gpu_whose_uuid_no_host_has_seen_is_not_detached(world):
    world.kill_controller()
    misnamed = PoolGpu(id="gpu-1", uuid="GPU-mistyped", home="host-2", chassis_id="gpu-1")
    world.pool = world.pool.model_copy(update={"gpus": (misnamed, world.pool.gpus[1])})
    world.start_controller()
    world.run_until(lambda: world.uses()[0] == "quarantined")
    assert world.owners() == ["host-1", "host-2"]
    assert "host-1 does not see GPU-mistyped" in world.movers["gpu-1"].health.problem


def test_a_gpu_that_its_host_lost_and_found_gets_fresh_processes(world):
    old, hardware = world.lease("host-1", "serve-gpu-1"), world.hosts["host-1"].hardware
    hardware.fallen_off.add(world.pool.gpus[0].uuid)
    world.run_until(lambda: "gpu_lost" in world.codes("move"))
    hardware.fallen_off.clear()
    world.run_until(world.all_serve)
    assert old.state == "dead"


def test_a_ranker_that_need_not_move_comes_back_while_the_chassis_is_silent(world):
    world.ports.fabric.inventory = silent
    world.lease("host-1", "serve-gpu-1").state = "dead"
    world.run_until(world.all_serve)
    assert world.codes("quarantine") == []


def test_movers_share_their_wait_for_a_gateway_that_does_not_answer(world):
    async def time_out(_):
        await asyncio.sleep(2)
        raise ServingError("the gateway does not answer")

    world.gateway.sync, began_s = time_out, world.clock()

    async def eight_movers():
        await asyncio.gather(*(world.routing.sync() for _ in range(8)), return_exceptions=True)

    world.loop.run_until_complete(eight_movers())
    assert world.clock() - began_s < 1


def test_a_lent_gpu_that_is_moved_home_by_hand_is_not_taken_again(world):
    world.run_until_job_runs(world.submit(gpus=1))
    gpu = world.chassis.gpus[0]
    gpu.host, gpu.held = "host-1", False
    world.run_until(lambda: world.codes("quarantine") == ["moved_by_hand"])
    world.run_until(lambda: world.movers["gpu-1"].step is Step.START_RANKER)
    assert gpu.host == "host-1"


def test_a_gpu_that_is_asked_out_of_quarantine_moves_until_it_fails_again(world):
    """`gpus move --wait` would otherwise give up on the old failure."""
    world.hosts["host-1"].hardware.fallen_off.add(world.pool.gpus[0].uuid)
    world.run_until(lambda: world.uses()[0] == "quarantined")
    world.order("move", gpu="gpu-1", host="host-1")
    assert world.uses()[0] == "moving"
    world.run_until(lambda: world.uses()[0] == "quarantined")
    assert world.codes("quarantine") == ["move_failed"] * 2
