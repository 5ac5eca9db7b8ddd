import pytest

from gputide.tools.simulate.site import model_site


@pytest.mark.parametrize(("hosts", "expected"), [(None, (True, 4, 4)), (2, (False, 4, 2))])
def test_simulate_models_the_kind_of_site_that_the_controller_recorded(new_world, hosts, expected):
    world = new_world(gpus=4, hosts=hosts)
    world.run_until(lambda: world.controller.measurements.facts())
    site = model_site(world.controller.measurements.facts(), world.config, {})
    assert (site.chassis, site.gpus, site.hosts) == expected
