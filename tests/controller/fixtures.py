import pytest

from gputide.admin import app
from gputide.admin.status import StatusReporter
from gputide.config.plan import Roles, SitePlan
from gputide.fabric.drivers.base import ChassisSettings
from gputide.fabric.ray_nodes import RayCluster
from tests.controller.world import World
from tests.fabric.route_walk import TOKEN, VIEWER_TOKEN, client_of


@pytest.fixture
def new_world(tmp_path):
    """A quiet site whose GPUs all serve. Whatever a test does, no rule of ownership may break."""
    worlds = []

    def start(*settings, **options):
        worlds.append(world := World(tmp_path, *settings, **options))
        world.start_controller()
        world.run_until(world.all_serve)
        return world

    yield start
    for world in worlds:
        world.close()
        assert world.chassis.violations == []


@pytest.fixture
def world(new_world):
    return new_world()


def plan_of(world, *, simulated=True):
    return SitePlan(
        state=world.state,
        config=world.config,
        roles=Roles(controller=True),
        pool=world.pool,
        hosts=(),
        cluster=RayCluster("127.0.0.10:1", world.state.ray_token, world.state.run),
        dashboard_url="",
        chassis=ChassisSettings(url="http://127.0.0.1", simulated=simulated),
        admin_url="",
    )


@pytest.fixture
def admin_app(world):
    for host in world.hosts:
        world.loop.run_until_complete(world.controller.cluster.poll_host(host))
    reporter = StatusReporter(plan_of(world), world.controller, world.recorder)
    reporter.read_registry()
    return app.create_app(
        world.controller, reporter, world.recorder, world.state, TOKEN, VIEWER_TOKEN
    )


@pytest.fixture
def call(world, admin_app):
    """Calls the admin API as an operator."""
    http = client_of(admin_app)
    return lambda *args, **kwargs: world.loop.run_until_complete(http.request(*args, **kwargs))
