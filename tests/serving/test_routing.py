"""Batching, the fall-backs and the circuit breaker, with fake devices in virtual time."""

import asyncio

import pytest

from gputide.models.network.history import History
from gputide.serving import scoring
from gputide.serving.control import Route
from gputide.serving.routing import ScoringRouter
from gputide.serving.scoring import Pacer, Query, Speed
from tests.controller.virtual_time import VirtualTimeLoop


class FakeModel:
    item_ids = ("a",)

    def __init__(self, version):
        self.version = version

    def encode_history(self, seen):
        return 0


class FakeDevice:
    """Answers each query with its own history, so that a mix-up shows."""

    def __init__(self, rps=1000):
        self.rps, self.frozen, self.batches = rps, False, []

    async def model(self, version):
        return FakeModel(version)

    async def load(self, version):
        return Speed(1e-9, 1 / self.rps, paced_rps=self.rps)

    async def score(self, batch):
        self.batches.append(batch)
        await asyncio.sleep(1000 if self.frozen else len(batch) / self.rps)
        return [[(query.history, 1.0)] for query in batch]


class Site:
    def __init__(self):
        self.loop = VirtualTimeLoop()
        self.cpu, self.gpus = FakeDevice(rps=100), {"near": FakeDevice(), "far": FakeDevice()}
        self.router = ScoringRouter(
            host="near", threshold_s=0.1, cpu=self.cpu, connect_ranker=self.gpus.get
        )
        self.loop.run_until_complete(self.router.load("v1"))

    def route(self, *gpus):
        self.loop.call_soon(self.router.rankers.set_routes, [Route(gpu, gpu) for gpu in gpus])
        self.wait(1)
        for gpu in self.gpus.values():
            gpu.batches.clear()

    def wait(self, seconds):
        self.loop.run_until_complete(asyncio.sleep(seconds))

    def sources(self, requests, versions=("v1",), waited_s=0):
        async def ask(n):
            query = Query(versions[n % len(versions)], n, k=1)
            scored = await self.router.score(query, waited_s)
            assert scored is None or scored[0] == [(n, 1.0)]
            return scored[1] if scored else "popular"

        async def ask_all():
            return await asyncio.gather(*map(ask, range(requests)))

        return self.loop.run_until_complete(ask_all())


@pytest.fixture
def site():
    site = Site()
    yield site
    site.route()
    site.loop.close()


def test_a_ranker_takes_all_that_waits_in_one_call(site):
    site.route("near")
    assert site.sources(15) == ["gpu"] * 15
    assert [len(batch) for batch in site.gpus["near"].batches] == [15]


def test_a_crowd_is_split_evenly_among_a_rankers_calls(site):
    async def unpaced(_):
        return Speed(1e-6, 1e-6)

    site.gpus["near"].load, site.gpus["near"].rps = unpaced, 100_000
    site.route("near")
    assert site.sources(90) == ["gpu"] * 90
    assert [len(batch) for batch in site.gpus["near"].batches] == [30, 30, 30]


def test_a_batch_crosses_to_its_ranker_unchanged_with_each_mask_once():
    mask = bytes(range(200))
    batch = [Query("v3", History(b"events", n == 1), 5, [n], mask if n else None) for n in range(9)]
    assert scoring.unpack_batch(scoring.pack_batch(batch)) == batch
    assert scoring.pack_batch(batch).count(mask) == 1
    assert scoring.unpack_rankings(scoring.pack_rankings([[(7, 0.1)], []])) == [[(7, 0.1)], []]


def test_a_batch_names_one_version(site):
    site.route("near")
    assert site.sources(12, versions=("v1", "v1", "v2")) == ["gpu"] * 12
    assert all(len({q.version for q in batch}) == 1 for batch in site.gpus["near"].batches)


def test_the_own_hosts_ranker_wins_a_tie_and_the_other_takes_the_overflow(site):
    site.route("near", "far")
    for _ in range(3):
        site.sources(1)
    assert site.gpus["far"].batches == []
    site.sources(30)
    assert [len(batch) for batch in site.gpus["far"].batches] == [14]


def test_the_cpu_answers_once_the_last_ranker_has_left(site):
    site.route("near")
    site.route()
    assert site.sources(3) == ["cpu"] * 3


def test_overload_drops_work_before_it_is_scored(site):
    sources = site.sources(100)
    assert 0 < sources.count("cpu") < 10
    assert sources.count("cpu") == sum(map(len, site.cpu.batches))


def test_a_request_with_no_time_left_takes_a_free_device_but_waits_for_none(site):
    assert site.sources(5).count("cpu") == 5
    assert site.sources(5, waited_s=0.095).count("cpu") == 1


def test_a_flood_fills_the_queue_only_so_far(site):
    site.route("near")
    most_queued = []
    site.loop.call_later(0.001, lambda: most_queued.append(site.router.rankers.queued))
    site.sources(3000)
    assert 1900 < most_queued[0] <= 2048


def test_a_ranker_that_measured_itself_as_slow_gets_larger_batches_under_steady_load(site):
    async def measured_while_starved(_):
        return Speed(0.001, 0.02)

    async def shopper(n):
        for _ in range(100):
            await site.router.score(Query("v1", n, k=1))

    async def rush():
        await asyncio.gather(*map(shopper, range(8)))

    site.gpus["near"].load = measured_while_starved
    site.route("near")
    site.loop.run_until_complete(rush())
    sizes = [len(batch) for batch in site.gpus["near"].batches]
    assert (sizes[0], max(sizes) > 1) == (1, True)


def test_a_frozen_ranker_is_covered_then_skipped_then_taken_back(site):
    site.route("near", "far")
    site.gpus["near"].frozen = True
    assert [site.sources(1)[0] for _ in range(5)] == ["cpu", "cpu", "cpu", "gpu", "gpu"]
    assert site.router.rankers.ready().keys() == {"far"}

    site.gpus["near"].frozen = False
    site.wait(30)
    assert site.router.rankers.ready().keys() == {"near", "far"}


def test_a_ranker_gets_no_traffic_until_it_is_warm(site):
    site.gpus["near"].frozen = True
    site.route("near")
    assert (site.sources(1), site.gpus["near"].batches) == (["cpu"], [])


def test_pacing_lets_a_burst_pass_and_then_holds_the_rate():
    now = [0.0]
    pacer = Pacer(40, lambda: now[0])
    assert pacer.delay_s(10) == 0
    assert pacer.delay_s(40) == pytest.approx(1)
    now[0] = 1000  # Idle time earns no credit beyond the burst.
    assert pacer.delay_s(50) == pytest.approx(1)


@pytest.mark.parametrize(
    ("words", "is_dead"),
    [("CUDA error: unspecified launch failure", True), ("CUDA out of memory", False)],
)
def test_a_dead_cuda_context_is_reported_from_its_first_batch_until_it_is_replaced(
    site, words, is_dead
):
    site.route("near")
    near, table = site.gpus["near"], site.router.rankers

    async def fail(batch):
        raise RuntimeError(f"Traceback (most recent call last):\n{words}\nSome advice.")

    near.score = fail
    assert site.sources(1) == ["cpu"]
    site.wait(5)
    assert table.dead == ({"near": "unspecified launch failure"} if is_dead else {})
    assert bool(table.ready()) is not is_dead

    del near.score
    site.wait(5)
    assert (table.dead, site.sources(1)) == ({}, ["gpu"])
