import shutil

import pytest

from gputide.base.errors import HostError
from gputide.fabric.hardware.hotplug import DETACH_WINDOW_S, NATIVE_HOTPLUG_S
from tests.fabric.hotplug.fake_machine import FakeMachine


def rescans(machine):
    return [step for step in machine.steps if step.startswith("rescan")]


def test_native_hotplug_is_given_time_and_a_second_admit_runs_nothing(pair):
    card, agent = pair.attach("GPU-c", 2), pair.agent()
    pair.after(NATIVE_HOTPLUG_S - 1, lambda: pair.appear(card))
    agent.admit("GPU-c")
    assert rescans(pair) == []
    assert pair.in_service("GPU-c")

    pair.steps.clear()
    agent.admit("GPU-c")
    agent.claim("GPU-c")
    assert pair.steps == []


def test_a_released_gpu_that_was_never_detached_is_taken_back(single):
    single.agent().release("GPU-a")
    (single.root / "dev/nvidia-uvm").unlink()
    single.agent().admit("GPU-a")

    assert rescans(single) == ["rescan pci"]
    assert single.in_service("GPU-a")
    assert not single.loaded("nvidia_drm")  # it would hold the GPU again
    assert (single.root / "dev/nvidia-uvm").exists()


def test_a_newcomer_gets_the_address_and_minor_of_the_gpu_before_it(pair):
    agent = pair.agent()
    agent.release("GPU-a")
    pair.detach("GPU-a")
    pair.appear(pair.attach("GPU-c", 0))
    agent.release("GPU-a")  # a late retry must not take the newcomer for it
    agent.admit("GPU-c")
    assert pair.in_service("GPU-c")
    assert agent.visible_gpus() == ["GPU-c", "GPU-b"]


def test_a_host_that_booted_with_no_gpu_and_has_no_slots_rescans_at_once(tmp_path):
    machine = FakeMachine(tmp_path, ports=1, hotplug=False)
    for folder in ("sys/module", "dev"):
        shutil.rmtree(tmp_path / folder)
        (tmp_path / folder).mkdir()
    machine.attach("GPU-a", 0)
    started_s = machine.now_s
    machine.agent().admit("GPU-a")

    assert machine.now_s == started_s
    assert machine.in_service("GPU-a")
    assert (tmp_path / "dev/nvidiactl").exists()
    assert not machine.loaded("nvidia_drm")


def test_a_rescan_passes_over_a_gpu_that_the_chassis_is_detaching(pair):
    pair.agent().release("GPU-a")
    pair.attach("GPU-c", 2)
    pair.agent().admit("GPU-c")
    assert rescans(pair) == ["rescan 0000:1c"]
    pair.detach("GPU-a")


def test_a_gpu_that_a_later_rescan_brings_back_is_removed_by_the_next_release(pair):
    agent = pair.agent()
    agent.release("GPU-a")
    pair.sleep(DETACH_WINDOW_S)
    pair.attach("GPU-c", 2)
    agent.admit("GPU-c")
    assert pair.cards["GPU-a"].path.exists()

    agent.release("GPU-a")
    pair.detach("GPU-a")


def test_nothing_is_rescanned_while_a_gpu_in_an_unknown_port_is_being_detached(single):
    agent = single.agent()
    agent.release("GPU-unseen")
    started_s = single.now_s
    with pytest.raises(HostError, match=r"did not appear.*GPU-unseen may still be being detached"):
        agent.admit("GPU-c")
    assert rescans(single) == []
    assert single.now_s - started_s < 50


def test_no_gpu_counts_as_gone_while_a_rescan_is_stuck(single):
    single.agent().release("GPU-a")
    single.hangs = "rescan pci"
    with pytest.raises(HostError, match="did not finish"):
        single.agent().admit("GPU-a")
    with pytest.raises(HostError, match="stuck in the kernel"):
        single.agent().release("GPU-a")


def test_a_narrow_link_is_logged_and_shown_but_a_dead_one_is_refused(pair, caplog):
    agent = pair.agent()
    pair.appear(pair.attach("GPU-c", 2, width=4))
    agent.admit("GPU-c")
    assert "only 4 of its 16 PCIe lanes" in caplog.text
    assert [reading.link_width for reading in agent.readings()] == [16, 16, 4]

    pair.write(pair.cards["GPU-c"].path, {"current_link_width": "0"})
    with pytest.raises(HostError, match=r"link of GPU-c .* is down"):
        agent.admit("GPU-c")


def test_a_gpu_serves_even_if_persistence_is_refused(single, caplog):
    single.refuses = "-pm 1"
    single.agent().admit("GPU-a")
    assert "without persistence" in caplog.text


def test_only_a_visible_gpu_can_be_claimed(single):
    with pytest.raises(HostError, match="does not see GPU-b; it sees GPU-a"):
        single.agent().claim("GPU-b")
