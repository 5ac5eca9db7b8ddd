import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from gputide.base.errors import HostError
from gputide.fabric.errors import HeldError
from tests.fabric.hotplug.fake_machine import Crash, FakeMachine

A = "0000:1a:00.0"
DRAIN = f"nvidia-smi drain -p {A}"
DRAINING = [
    *(f"{DRAIN} -q", "nvml", "nvidia-smi -i GPU-a -pm 0"),
    *("rmmod nvidia_drm", f"{DRAIN} -m 1"),
]


def test_a_gpu_leaves_in_the_documented_order_and_a_second_release_runs_nothing(pair):
    pair.agent().release("GPU-a")
    pair.agent().release("GPU-a")

    assert pair.steps == [*DRAINING, f"remove {A}"]
    assert not (pair.root / "dev/nvidia0").exists()
    assert pair.in_service("GPU-b")
    pair.detach("GPU-a")


def test_the_last_gpu_leaves_once_unified_memory_is_unloaded(single):
    single.agent().release("GPU-a")
    assert single.steps == [*DRAINING, "rmmod nvidia_uvm", f"remove {A}"]
    single.detach("GPU-a")


def test_a_sound_function_leaves_too(pair):
    pair.add_device(pair.ports[0] / "0000:1a:00.1", {"vendor": "0x10de", "class": "0x040300"})
    pair.agent().release("GPU-a")
    assert pair.steps == [*DRAINING, "remove 0000:1a:00.1", f"remove {A}"]


def test_modeset_that_cannot_be_unloaded_refuses_the_release_rather_than_hang_it(pair):
    pair.refuses = "rmmod nvidia_drm"
    with pytest.raises(HostError, match=r"nvidia_drm holds.*modeset=0"):
        pair.agent().release("GPU-a")
    assert pair.in_service("GPU-a")

    pair.set_modeset("N")  # It then holds only the last GPU.
    pair.agent().release("GPU-a")
    with pytest.raises(HostError, match="nvidia_drm holds"):
        pair.agent().release("GPU-b")


def test_a_gpu_that_came_after_the_persistence_daemon_started_can_leave(pair):
    pair.start_persistenced()
    agent = pair.agent()
    pair.appear(pair.attach("GPU-c", 2))
    agent.admit("GPU-c")
    agent.release("GPU-c")
    pair.detach("GPU-c")


def test_a_gpu_that_keeps_its_persistence_is_not_removed(pair):
    pair.refuses = "-pm 0"
    with pytest.raises(HostError, match="In use"):
        pair.agent().release("GPU-a")
    assert pair.in_service("GPU-a")


def test_every_kind_of_holder_is_named_without_its_arguments(pair):
    card = pair.cards["GPU-a"]
    card.computing = [41]
    pair.add_process(41, "python")
    pair.add_process(42, "nv-hostengine", opens=f"{pair.node(card)} (deleted)")
    pair.add_process(43, "mapper", maps=pair.node(card))
    pair.add_process(44, "neighbour", opens=f"{pair.node(card)}1")

    with pytest.raises(HeldError) as refusal:
        pair.agent().release("GPU-a")

    assert refusal.value.pids == {41, 42, 43}
    assert "python (pid 41), nv-hostengine (pid 42), mapper (pid 43);" in str(refusal.value)
    assert "hush" not in str(refusal.value)
    assert pair.in_service("GPU-a")


def test_a_passing_holder_is_waited_for(pair):
    pair.add_process(41, "ray", opens=pair.node(pair.cards["GPU-a"]))
    pair.after(1, lambda: pair.end_process(41))
    pair.agent().release("GPU-a")
    pair.detach("GPU-a")


def test_a_holder_that_slips_in_before_the_drain_stops_the_removal(pair):
    node = pair.node(pair.cards["GPU-a"])
    pair.before = lambda step: step.endswith("-m 1") and pair.add_process(41, "late", opens=node)
    with pytest.raises(HeldError, match=r"late \(pid 41\)"):
        pair.agent().release("GPU-a")
    assert pair.in_service("GPU-a")


def test_a_user_of_unified_memory_holds_the_last_gpu(single):
    single.add_process(41, "python", opens=single.root / "dev/nvidia-uvm")
    with pytest.raises(HeldError, match="pid 41"):
        single.agent().release("GPU-a")


def test_a_refused_step_puts_everything_back(single):
    single.refuses = "remove"
    with pytest.raises(HostError, match="Not Supported"):
        single.agent().release("GPU-a")
    assert single.in_service("GPU-a")


@pytest.mark.parametrize("step", ["-m 1", "rmmod nvidia_drm", "rmmod nvidia_uvm", "remove"])
def test_after_a_crash_the_gpu_can_be_taken_back_or_released(single, step):
    def crash_in_release():
        def crash(upcoming):
            if step in upcoming:
                raise Crash

        single.before = crash
        with pytest.raises(Crash):
            single.agent().release("GPU-a")
        single.before = lambda step: None

    crash_in_release()
    single.agent().claim("GPU-a")
    assert single.in_service("GPU-a")

    (single.root / "sys/module/nvidia_drm").mkdir(exist_ok=True)
    crash_in_release()
    single.agent().release("GPU-a")
    single.detach("GPU-a")


def test_a_stuck_removal_fails_every_release_until_the_kernel_is_done(pair):
    pair.cards["GPU-a"].held_unseen = True
    started_s = pair.now_s
    with pytest.raises(HostError, match="stuck in the kernel"):
        pair.agent().release("GPU-a")
    assert pair.now_s - started_s < 50
    steps = list(pair.steps)
    assert steps[-1] == f"remove {A}"  # nothing was undone

    restarted = pair.agent()
    assert restarted.visible_gpus() == ["GPU-b"]
    for uuid in ("GPU-a", "GPU-b"):
        with pytest.raises(HostError, match="stuck in the kernel"):
            restarted.release(uuid)
    pair.add_process(41, "python", opens=f"{pair.root}/dev/nvidia0 (deleted)")
    with pytest.raises(HeldError, match="pid 41"):
        restarted.release("GPU-a")
    (pair.root / "run/gputide-hotplug/ledger.json").write_text("{")
    with pytest.raises(HostError, match="stuck in the kernel"):
        pair.agent().release("GPU-a")
    assert pair.steps == steps

    pair.unstick()
    restarted.release("GPU-a")
    pair.detach("GPU-a")


def test_a_gpu_that_the_driver_dropped_is_still_taken_off_the_bus(pair):
    agent = pair.agent()
    agent.visible_gpus()
    pair.unbind(pair.cards["GPU-a"])
    agent.release("GPU-a")
    assert pair.steps == ["rmmod nvidia_drm", f"remove {A}"]


def test_a_device_that_may_be_the_gpu_stops_its_release_and_is_left_alone(pair):
    pair.unbind(pair.cards["GPU-a"])
    agent = pair.agent()
    with pytest.raises(HostError, match=f"may be the GPU without a name at {A}"):
        agent.release("GPU-a")
    assert pair.steps == []

    agent.release("GPU-b")  # it was seen beside that device, so it is another
    pair.agent().release("GPU-b")
    pair.detach("GPU-b")


def test_a_gpu_given_to_a_virtual_machine_is_refused(pair):
    agent, card = pair.agent(), pair.cards["GPU-a"]
    agent.visible_gpus()
    pair.unbind(card)
    (card.path / "driver").symlink_to("../drivers/vfio-pci")
    with pytest.raises(HostError, match="bound to vfio-pci"):
        agent.release("GPU-a")


def test_a_gpu_that_was_never_started_is_named_and_then_released(pair):
    pair.appear(pair.attach("GPU-c", 2))
    pair.agent().release("GPU-c")
    pair.detach("GPU-c")


def test_a_lost_gpu_is_released_only_when_nothing_holds_it(pair):
    agent, card = pair.agent(), pair.cards["GPU-a"]
    pair.start_persistenced()
    agent.visible_gpus()
    pair.fall_off_bus(card)
    with pytest.raises(HeldError, match="nvidia-persiste"):
        agent.release("GPU-a")

    pair.end_process(500)
    card.persistent = False
    agent.release("GPU-a")
    pair.detach("GPU-a")


def test_a_bus_that_cannot_be_read_is_not_an_empty_one(single):
    vendor = single.cards["GPU-a"].path / "vendor"
    vendor.unlink()
    vendor.mkdir()
    with pytest.raises(HostError, match="Cannot list the PCI bus"):
        single.agent().release("GPU-a")

    shutil.rmtree(single.root / "sys")
    with pytest.raises(HostError, match="Cannot list the PCI bus"):
        single.agent().release("GPU-a")


def test_seven_releases_at_once_take_turns(tmp_path):
    uuids = [f"GPU-{number}" for number in range(8)]
    machine = FakeMachine(tmp_path, *uuids, ports=8)
    agent = machine.agent()
    with ThreadPoolExecutor(7) as pool:
        list(pool.map(agent.release, uuids[1:]))

    machine.steps.remove("rmmod nvidia_drm")
    assert [step.split()[0] for step in machine.steps] == [
        *("nvidia-smi", "nvml", "nvidia-smi", "nvidia-smi", "remove")
    ] * 7
    assert agent.visible_gpus() == ["GPU-0"]
    assert machine.in_service("GPU-0")
