"""Simulated hosts and the real driver, against the simulator on a real socket."""

import asyncio
import socket
import threading
from contextlib import aclosing

import pytest
import uvicorn

from gputide.fabric.drivers.redfish_zones import RedfishZonesDriver
from gputide.fabric.errors import ChassisError, HostError
from gputide.fabric.hardware.simulated import SimulatedHardware
from gputide.fabric.simulator.app import create_app
from gputide.fabric.simulator.chassis import SimulatedChassis

ONE, TWO = (gpu.uuid for gpu in SimulatedChassis(2).gpus)


@pytest.fixture
def chassis():
    return SimulatedChassis(2)


@pytest.fixture
def url(chassis):
    server = uvicorn.Server(uvicorn.Config(create_app(chassis, 0), log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        server.should_exit = True
        thread.join()


def move(url, uuid, host):
    async def detach_and_attach():
        async with aclosing(RedfishZonesDriver(url)) as driver:
            await driver.detach(uuid)
            await driver.attach(uuid, host)

    asyncio.run(detach_and_attach())


def test_a_gpu_moves_only_once_its_host_has_released_it(chassis, url):
    giver, taker = SimulatedHardware(url, "host-2"), SimulatedHardware(url, "host-1")
    giver.claim(TWO)
    with pytest.raises(ChassisError, match="host-2 has not released it"):
        move(url, TWO, "host-1")

    giver.release(TWO)
    move(url, TWO, "host-1")
    taker.claim(TWO)
    giver.release(TWO)  # a late repeat

    assert (giver.visible_gpus(), taker.visible_gpus()) == ([], [ONE, TWO])
    assert chassis.gpu(TWO).held
    assert len(chassis.violations) == 1
    assert taker.readings() == []


def test_a_host_cannot_claim_a_gpu_that_it_does_not_see(url):
    with pytest.raises(HostError, match="host-1 cannot hold gpu-2"):
        SimulatedHardware(url, "host-1").claim(TWO)


def test_a_simulator_that_is_down_is_a_clear_error():
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{not_listening.getsockname()[1]}"
        with pytest.raises(HostError, match=f"cannot reach the simulated chassis at {url}"):
            SimulatedHardware(url, "host-1").visible_gpus()
