"""What the controller makes of several gateways' replies."""

import asyncio

import pytest

from gputide.controller.routing import Routing
from tests.controller.fakes import GPU_RPS, WARM_UP_S, FakeGateway
from tests.controller.virtual_time import VirtualTimeLoop


def test_a_ranker_needs_the_word_of_every_gateway_that_is_counted_on():
    async def story():
        clock, counted_on = asyncio.get_running_loop().time, [0, 1]
        near = FakeGateway(clock, ranker_runs=lambda route: True)
        far = FakeGateway(clock, ranker_runs=lambda route: route.gpu == "both")
        routing = Routing([near, far], lambda states: list(counted_on), clock)
        routing.add("both", "host-1")
        routing.add("one", "host-2")
        await routing.sync()
        await asyncio.sleep(WARM_UP_S)
        await routing.sync()
        assert (routing.ranker_rps("both"), routing.ranker_rps("one")) == (GPU_RPS, 0)

        far.down = True
        counted_on.remove(1)
        routing.remove("both")
        await routing.sync()
        assert (routing.ranker_rps("both"), routing.ranker_rps("one")) == (0, GPU_RPS)
        assert near.rankers == {"one"}

    with asyncio.Runner(loop_factory=VirtualTimeLoop) as runner:
        runner.run(story())


@pytest.mark.parametrize("down", [False, True])
def test_a_slow_or_blackholed_gateway_slows_no_others_routes(new_world, down):
    world = new_world(gpus=4, hosts=2)
    slow = world.gateways[1]
    slow.answers_in_s, slow.down, slow.rps = 1.9, down, 10
    world.run_for(20)
    for _ in range(20):
        began_s = world.clock()
        world.loop.run_until_complete(world.routing.sync())
        assert world.clock() - began_s < 0.2
        world.run_for(0.5)
    load = world.controller.lender.traffic.last(10)
    assert load.rps == pytest.approx(20, abs=2)
    assert load.counted_rps == pytest.approx(10 if down else 20, abs=2)
