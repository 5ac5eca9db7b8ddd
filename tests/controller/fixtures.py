import pytest

from tests.controller.world import World


@pytest.fixture
def new_world(tmp_path):
    """A quiet site whose GPUs all serve. Whatever a test does, no rule of ownership may break."""
    worlds = []

    def start(*settings, gpus=2):
        worlds.append(world := World(tmp_path, *settings, gpus=gpus))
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
