import asyncio
from uuid import UUID

import pytest

from gputide.fabric.simulator.chassis import SimulatedChassis, Violation, ViolationError
from gputide.fabric.simulator.switch import Switch

ONE, TWO = (gpu.uuid for gpu in SimulatedChassis(2).gpus)


@pytest.fixture
def chassis():
    return SimulatedChassis(2, clock=lambda: 7.0)


def test_each_gpu_starts_on_its_own_host_with_a_uuid_that_never_changes():
    gpus = SimulatedChassis(8).gpus
    assert [(gpu.id, gpu.host) for gpu in gpus] == [(f"gpu-{n}", f"host-{n}") for n in range(1, 9)]
    assert len({UUID(gpu.uuid.removeprefix("GPU-")) for gpu in gpus}) == 8
    assert gpus[0].uuid == "GPU-85593752-bd70-522e-87d0-17433f22f88d"


def test_a_chassis_with_no_gpus_still_has_a_host():
    chassis = SimulatedChassis(0)
    assert (chassis.hosts, chassis.gpus) == (("host-1",), ())


@pytest.mark.parametrize(
    ("act", "reason"),
    [
        (lambda c: c.attach(ONE, "host-2"), "gpu-1 cannot be attached to host-2: host-1 owns it."),
        (lambda c: c.detach(ONE), "gpu-1 cannot be detached: host-1 has not released it."),
        (lambda c: c.hold(ONE, "host-2"), "host-2 cannot hold gpu-1: host-1 owns it."),
    ],
)
def test_a_violation_is_refused_and_recorded(chassis, act, reason):
    chassis.hold(ONE, "host-1")
    with pytest.raises(ViolationError):
        act(chassis)
    assert chassis.violations == [Violation(7.0, "gpu-1", reason)]
    assert chassis.gpu(ONE).host == "host-1"


def test_every_step_of_a_move_can_be_repeated(chassis):
    for step in (
        lambda: chassis.hold(TWO, "host-2"),
        lambda: chassis.release(TWO, "host-2"),
        lambda: chassis.detach(TWO),
        lambda: chassis.attach(TWO, "host-1"),
    ):
        step()
        step()
    assert chassis.gpu(TWO).host == "host-1"
    assert chassis.violations == []


def test_a_host_cannot_release_what_another_holds(chassis):
    chassis.hold(ONE, "host-1")
    chassis.release(ONE, "host-2")
    assert chassis.gpu(ONE).held


def test_writes_wait_their_turn_and_a_whole_move_takes_move_s(chassis):
    events = []

    async def sleep(seconds):
        events.append(seconds)
        await asyncio.sleep(0)
        events.append("done")

    async def move():
        switch = Switch(chassis, move_s=20, sleep=sleep)
        await asyncio.gather(switch.remove("host-2", TWO), switch.add("host-1", TWO))

    asyncio.run(move())
    assert events == [pytest.approx(7), "done", pytest.approx(13), "done"]
    assert chassis.gpu(TWO).host == "host-1"


def test_a_detach_that_starts_before_the_release_is_a_violation(chassis):
    async def release_meanwhile(seconds):
        chassis.release(ONE, "host-1")

    chassis.hold(ONE, "host-1")
    with pytest.raises(ViolationError):
        asyncio.run(Switch(chassis, 1, release_meanwhile).remove("host-1", ONE))
