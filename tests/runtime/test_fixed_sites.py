"""Sites whose GPUs stay in their hosts: simulated by `up`, or described by `site.hosts`."""

import pytest

from gputide.base.errors import HostError
from gputide.fabric.hardware.simulated import Gauges, SimulatedFixedHardware

UP = ["up", "--port=0", "--admin-port=0"]
FIXED = "--set=chassis.driver=none"

pytestmark = pytest.mark.usefixtures("plans")


@pytest.mark.parametrize(
    ("gpus", "hosts", "homes"), [(4, 2, "1122"), (5, 3, "11223"), (3, 3, "123"), (2, "", "11")]
)
def test_simulated_gpus_are_spread_over_the_hosts_with_no_chassis(
    gputide, plans, gpus, hosts, homes
):
    gputide(*UP, f"--gpus={gpus}", FIXED, f"--set=sim.hosts={hosts}")
    (plan,) = plans
    assert [gpu.home for gpu in plan.pool.gpus] == [f"host-{number}" for number in homes]
    assert plan.roles.agents == tuple(f"host-{number}" for number in dict.fromkeys(homes))
    assert (plan.pool.training_host, plan.roles.simulator, plan.chassis_url) == (None, False, "")
    assert plan.simulated


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (["--set=sim.hosts=2"], "add --set chassis.driver=none"),
        ([FIXED, "--set=sim.hosts=5"], "each host needs a GPU, and there are only 4"),
        ([FIXED, "--set=sim.gateways=2"], "the site has 1 host; lower it or raise sim.hosts"),
    ],
)
def test_hosts_that_cannot_be_simulated_are_refused(gputide, settings, words):
    run = gputide(*UP, "--gpus=4", *settings)
    assert (run.exit_code, words in run.stderr) == (2, True), run.stderr


@pytest.mark.parametrize("command", [["list"], ["detach", "gpu-1"], ["attach", "gpu-1", "host-1"]])
def test_the_fabric_commands_say_that_there_is_no_chassis(gputide, command):
    run = gputide("fabric", *command, FIXED)
    assert (run.exit_code, "this site has no chassis" in run.stderr) == (2, True)


def test_a_simulated_fixed_host_has_its_own_gpus_and_never_releases_one():
    times = iter([0, 5])
    hardware = SimulatedFixedHardware(["GPU-a"], Gauges(dict, clock=lambda: next(times)))
    hardware.claim("GPU-a")
    (reading,) = hardware.readings()
    assert (reading.uuid, reading.simulated, reading.link_width) == ("GPU-a", True, 16)
    with pytest.raises(HostError, match="does not see GPU-b"):
        hardware.admit("GPU-b")
    with pytest.raises(HostError, match="never released"):
        hardware.release("GPU-a")
    assert hardware.visible_gpus() == ["GPU-a"]
