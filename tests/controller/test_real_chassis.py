"""The controller against what real chassis and GPUs are known to do."""

import httpx
import pytest
from msgspec.structs import replace

from gputide.config.policy import PolicySettings
from gputide.controller.site_facts import site_facts
from gputide.fabric.drivers.base import ChassisSettings
from gputide.fabric.drivers.loader import open_driver
from gputide.fabric.simulator.app import create_app
from gputide.fabric.simulator.chassis import SimulatedChassis
from gputide.fabric.simulator.options import Faults, SimulatorOptions
from gputide.fabric.simulator.redfish.resources import endpoint_uri
from gputide.lending.recall_times import ReturnTime
from tests.controller import fakes
from tests.controller import world as world_module

DEFAULTS = PolicySettings()
USEFUL_STOP_S = 20


class FalconChassis(SimulatedChassis):
    """Its hosts have the names that H3's API gives them."""

    def __init__(self, gpus):
        super().__init__(gpus)
        self.hosts = tuple(f"port-{16 * n}" for n in range(gpus))
        for gpu, host in zip(self.gpus, self.hosts, strict=True):
            gpu.host = host


@pytest.fixture
def falcon(new_world, monkeypatch):
    """Eight GPUs in a chassis with the logged delays and false replies, at default deadlines."""
    options = SimulatorOptions(
        protocol="h3", measured_delays=True, faults=Faults(false_replies=0.7), seed=1
    )
    h3 = ChassisSettings(driver="h3", url="http://127.0.0.1")
    monkeypatch.setattr(world_module, "SimulatedChassis", FalconChassis)
    monkeypatch.setattr(world_module, "create_app", lambda it, _: create_app(it, 0, options))
    monkeypatch.setattr(world_module, "open_driver", lambda _, wire: open_driver(h3, wire))
    world = new_world(
        f"policy.recall_deadline_s={DEFAULTS.recall_deadline_s}",
        f"policy.job_stop_s={DEFAULTS.job_stop_s}",
        f"sim.move_s={ReturnTime().move_s}",
        gpus=8,
    )
    monkeypatch.setattr(fakes, "WARM_UP_S", ReturnTime().start_s)
    return world


def recall_from_a_job_that_uses_all_its_time(world, job):
    before = world.controller.recalls.last
    world.run_until(lambda: world.jobs.get(job).state == "running", within_s=400)
    world.run_until_job_runs(job).obeys = False
    world.order("recall", lasts="240s")
    world.run_until(lambda: world.controller.recalls.last != before, within_s=400)
    return world.controller.recalls.last


def test_seven_gpus_come_home_from_an_h3_chassis_within_the_default_deadline(falcon):
    job = falcon.submit(8, at_most=8)
    for _ in ("as assumed", "as measured"):
        recall = recall_from_a_job_that_uses_all_its_time(falcon, job)
        assert (recall.gpus, recall.moves, falcon.all_serve()) == (8, 7, True)
        assert recall.took_s < DEFAULTS.recall_deadline_s
        assert recall.phases_s["stop job"] >= USEFUL_STOP_S
    facts = site_facts(falcon.pool, falcon.routing, [recall], 2, None)  # for `simulate`
    assert facts["move_s"] == pytest.approx(ReturnTime().move_s, rel=0.15)


@pytest.mark.parametrize("unreadable", ["gpu-1", "host-2"])
def test_a_gpu_or_host_that_the_chassis_fails_to_list_costs_no_job(world, monkeypatch, unreadable):
    job, deliver = world.submit(), world._wire.handle_async_request
    world.run_until_job_runs(job)

    async def fail_on_one_endpoint(request):
        path = request.url.path
        if path == endpoint_uri(unreadable) or (path.endswith("/Endpoints") and request.url.query):
            return httpx.Response(500)
        return await deliver(request)

    monkeypatch.setattr(world._wire, "handle_async_request", fail_on_one_endpoint)
    world.run_for(80)

    assert "owner_mismatch" not in world.codes("move")
    assert (world.jobs.get(job).state, world.jobs.get(job).attempts) == ("running", 1)


def test_a_ranker_whose_cuda_context_is_dead_is_replaced_and_the_operator_told(world, monkeypatch):
    gpu, first, sync = world.pool.gpus[0], world.lease("host-1", "serve-gpu-1"), world.gateway.sync
    why = "an illegal memory access was encountered"

    async def with_the_dead_ranker(routes):
        state = await sync(routes)
        if first.state == "dead" or gpu.uuid not in state.rankers:
            return state
        del state.rankers[gpu.uuid]
        return replace(state, dead_rankers={gpu.uuid: why})

    monkeypatch.setattr(world.gateway, "sync", with_the_dead_ranker)
    world.run_until(lambda: "cuda_error" in world.codes("move"))
    assert why in next(reason for reason in world.reasons() if "CUDA" in reason)
    assert world.uses() == ["moving", "serving"]
    assert why in world.movers["gpu-1"].health.problem

    world.run_until(world.all_serve)
    world.run_for(10)
    assert world.lease("host-1", "serve-gpu-1") is not first
    assert world.codes("move").count("cuda_error") == 1
    assert world.movers["gpu-1"].health.problem is None
