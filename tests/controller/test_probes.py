"""The controller's own requests, which give the gate evidence on a quiet night."""

import asyncio
import json

import httpx
import pytest

from gputide.controller.probes import Prober, wants_probes
from gputide.serving.control import PROBE, TEST_HEADER
from tests.controller.world import QUIET_RPS


def probe_through(*replies):
    """Probes once for each reply, or error, and returns the requests."""
    requests = []

    def gateway(request):
        reply = replies[len(requests)]
        requests.append(request)
        if isinstance(reply, Exception):
            raise reply
        return reply

    async def story():
        async with httpx.AsyncClient(transport=httpx.MockTransport(gateway)) as http:
            prober = Prober(http, ["http://127.0.0.1"])
            for _ in replies:
                await prober.probe()

    asyncio.run(story())
    return requests


def answer(*items):
    return httpx.Response(200, json={"items": [{"item_id": item} for item in items]})


def test_probes_are_wanted_only_while_a_job_waits_on_a_quiet_site(world):
    def wanted():
        return wants_probes(world.controller.observe())

    world.gateway.rps = 0
    world.run_for(6)
    assert not wanted()

    job = world.submit()
    world.run_for(1)
    assert (wanted(), world.controller.decision.code) == (True, "thin")

    world.gateway.rps = QUIET_RPS
    world.run_for(4)
    assert (wanted(), world.jobs.get(job).state) == (False, "queued")

    world.run_until_job_runs(job)
    world.gateway.rps = 0
    world.run_for(6)
    assert not wanted()


def test_a_probe_is_marked_and_browses_on_from_the_last_answer():
    requests = probe_through(answer("a", "b"), answer("c"), answer())

    assert {(r.url.path, r.headers[TEST_HEADER]) for r in requests} == {("/v1/recommend", PROBE)}
    assert [json.loads(r.content)["recent_items"] for r in requests] == [[], ["a", "b"], ["c"]]


@pytest.mark.parametrize(
    "failure",
    [
        httpx.ReadTimeout("too slow"),
        httpx.Response(503),
        httpx.Response(200, text="<html>"),
        httpx.Response(200, json={}),
    ],
)
def test_a_failed_probe_is_tried_again(failure):
    requests = probe_through(answer("a"), failure, answer("b"))
    assert json.loads(requests[-1].content) == {"recent_items": ["a"]}
