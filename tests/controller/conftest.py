import pytest

from tests.controller.world import World


@pytest.fixture
def world(tmp_path):
    """A quiet site whose GPUs all serve. Whatever a test does, no rule of ownership may break."""
    world = World(tmp_path)
    try:
        world.start_controller()
        world.run_until(world.all_serve)
        yield world
    finally:
        world.close()
    assert world.chassis.violations == []
