"""From the gateways' running counts to evidence."""

import asyncio

import pytest

from gputide.controller.routing import Routing
from gputide.lending.traffic import TrafficLog, Window
from gputide.serving.control import Counts
from gputide.serving.errors import ServingError
from tests.controller.fakes import GPU_RPS, WARM_UP_S, FakeGateway
from tests.controller.virtual_time import VirtualTimeLoop


def log_of(seconds):
    log = TrafficLog(keep_s=20, max_gap_s=5)
    for now_s in range(seconds + 1):
        log.record(now_s, [Counts("a", 10 * now_s, 9 * now_s, now_s), Counts("b", now_s, now_s)])
    return log


def test_the_counts_of_all_gateways_add_up():
    assert log_of(10).traffic().last(4) == Window(6, 10, arrivals=44, good=40, missed=4)


def test_old_counts_are_forgotten():
    assert log_of(100).traffic().covered_s == 21


@pytest.mark.parametrize(("now_s", "run"), [(11, "restarted"), (16, "b")])
def test_evidence_begins_anew_after_a_restart_or_a_gap(now_s, run):
    log = log_of(10)
    log.record(now_s, [Counts("a", 100, 90, 10), Counts(run, 10, 10)])
    assert log.traffic().covered_s == 0

    log.record(now_s + 1, [Counts("a", 103, 93, 10), Counts(run, 10, 10)])
    assert log.traffic().last(60) == Window(now_s, now_s + 1, arrivals=3, good=3)


def test_a_ranker_and_the_counts_need_the_word_of_every_gateway():
    async def story():
        clock = asyncio.get_running_loop().time
        near = FakeGateway(clock, ranker_runs=lambda route: True)
        far = FakeGateway(clock, ranker_runs=lambda route: route.gpu == "both")
        routing = Routing([near, far], calm_s=5, clock=clock)
        routing.add("both", "host-1")
        routing.add("one", "host-2")
        await routing.sync()
        await asyncio.sleep(WARM_UP_S)
        await routing.sync()
        assert (routing.ranker_rps("both"), routing.ranker_rps("one")) == (GPU_RPS, 0)

        heard_at_s, near.down = routing.observed_at_s, True
        routing.remove("both")
        with pytest.raises(ServingError):
            await routing.sync()
        assert routing.observed_at_s == heard_at_s
        assert (routing.ranker_rps("both"), far.rankers) == (0, set())

    with asyncio.Runner(loop_factory=VirtualTimeLoop) as runner:
        runner.run(story())
