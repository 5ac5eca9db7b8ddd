import os
import threading
from pathlib import Path

import pynvml
import pytest

from gputide.fabric.hardware.bus import list_gpus
from gputide.fabric.hardware.commands import BusyError, HostLock, OverdueError, Shell, run_command
from gputide.fabric.hardware.pcie import PcieHardware
from gputide.fabric.hardware.polls import REFRESH_S, STALE_S
from gputide.fabric.preflight.checks import check_host
from gputide.fabric.telemetry.readings import GpuReading
from tests.fabric.hotplug.fake_machine import FakeMachine
from tests.fabric.hotplug.fake_nvml import FakeNvml


def test_the_fake_has_only_names_that_pynvml_has():
    names = {name for name in vars(FakeNvml) if not name.startswith("_")}
    assert names - set(dir(pynvml)) == set()


def test_readings_are_in_our_units_none_where_unsupported_and_briefly_kept(pair):
    pair.cards["GPU-b"].has_sensors = False
    agent = pair.agent()
    expected = [
        GpuReading("GPU-a", 0.4, 1024, 4096, 250.5, 61.0, 3072, 1024, 16, 16, 4, 7),
        GpuReading("GPU-b"),
    ]
    assert agent.readings() == agent.readings() == expected
    assert pair.steps == ["nvml"] * 2


def test_a_host_without_a_gpu_starts_no_child(tmp_path):
    machine = FakeMachine(tmp_path, ports=0)
    agent = machine.agent()
    assert (agent.visible_gpus(), agent.readings(), machine.steps) == ([], [], [])


def test_a_lost_gpu_is_reported_by_uuid_whether_nvml_or_the_bus_says_so(pair):
    agent, card = pair.agent(), pair.cards["GPU-a"]
    card.lost = True
    assert [(r.uuid, r.lost) for r in agent.readings()] == [("GPU-a", True), ("GPU-b", False)]

    pair.fall_off_bus(card)
    pair.refuses = "nvml"
    pair.sleep(STALE_S + 1)
    assert agent.readings() == [GpuReading("GPU-a", lost=True)]
    assert agent.visible_gpus() == ["GPU-b"]


def test_a_hung_child_is_not_joined_by_others_even_after_a_restart(single):
    agent = single.agent()
    single.hangs = "nvml"
    for asker in (agent, agent, single.agent()):
        assert asker.readings() == []
        single.sleep(REFRESH_S)
    assert single.steps == ["nvml"]

    single.hangs = None
    single.unstick()
    assert len(agent.readings()) == 1


def uuids(agent):
    return [reading.uuid for reading in agent.readings()]


def test_gpus_that_are_slow_to_open_all_have_readings(tmp_path):
    machine = FakeMachine(tmp_path, "GPU-a", ports=5)
    machine.start_persistenced()
    agent, lent = machine.agent(), [f"GPU-{slot}" for slot in range(1, 5)]
    for slot, uuid in enumerate(lent, 1):
        machine.appear(machine.attach(uuid, slot))
        agent.admit(uuid)
    assert uuids(agent) == ["GPU-a", *lent]


def test_a_gpu_that_hangs_hides_no_other_and_is_asked_only_once(pair):
    agent = pair.agent()
    agent.visible_gpus()
    card = pair.cards["GPU-a"]
    card.persistent, card.cold_open_s = False, float("inf")
    for _ in range(3):
        assert uuids(agent) == ["GPU-b"]
        pair.sleep(STALE_S + 1)
    assert pair.steps.count("nvml") == 1 + 3
    with pytest.raises(BusyError, match="stuck in the kernel"):
        agent.release("GPU-b")


@pytest.mark.parametrize("restarted", [False, True])
def test_a_gpu_whose_description_never_comes_does_not_hang_the_agent(pair, restarted):
    agent, seen = pair.agent(), []
    if not restarted:
        agent.visible_gpus()
    pair.hang(pair.cards["GPU-a"])
    asking = threading.Thread(
        target=lambda: seen.extend([agent.visible_gpus(), agent.visible_gpus()]), daemon=True
    )
    asking.start()
    asking.join(20)
    assert seen == [["GPU-b"] if restarted else ["GPU-a", "GPU-b"]] * 2
    assert pair.steps == ["hung read"] * restarted


def test_a_real_child_reads_the_description_and_is_given_up_on(pair):
    pair.hang(pair.cards["GPU-a"])
    assert [gpu.uuid for gpu in list_gpus(pair.root)] == [None, "GPU-b"]


@pytest.mark.parametrize("named", [False, True])
def test_a_released_gpu_that_the_kernel_adds_again_is_not_opened(pair, named):
    agent, card = pair.agent(), pair.cards["GPU-a"]
    agent.release("GPU-a")
    pair.draining.clear()
    pair.dead_slots.clear()
    pair.appear(card)
    if named:
        pair.start_cards()
    pair.opened.clear()
    assert uuids(agent) == ["GPU-b"]
    assert card.address not in pair.opened

    agent.admit("GPU-a")
    pair.sleep(REFRESH_S)
    assert uuids(agent) == ["GPU-a", "GPU-b"]


def test_callers_do_not_wait_for_a_slow_look(single):
    go_on = threading.Event()
    single.before = lambda step: go_on.wait()
    assert single.agent(wait_s=0).readings() == []
    go_on.set()


def test_a_real_child_is_ended_at_its_deadline_and_hands_its_lock_on(tmp_path):
    lock = HostLock(tmp_path / "lock")
    shell = Shell(run_command, lambda: 0, lambda seconds: None, until_s=0.05)
    unread, fifo = tmp_path / "unread", tmp_path / "fifo"
    os.mkfifo(unread)
    os.mkfifo(fifo)
    with pytest.raises(OverdueError, match="did not finish"):
        shell.trigger(unread)

    with lock.held(shell.within(60), 0) as locked:
        locked.run("sh", "-c", 'cat "$0" >/dev/null 2>&1 &', str(fifo))
    try:
        with pytest.raises(BusyError), lock.held(shell, 0):
            pass
    finally:
        fifo.write_text("")


@pytest.mark.skipif(
    not any(Path("/proc/driver/nvidia/gpus").glob("*")), reason="needs an NVIDIA GPU"
)
def test_the_read_only_paths_on_a_real_gpu(tmp_path):
    hardware = PcieHardware(folder=tmp_path, readings_wait_s=60)
    readings = hardware.readings()
    visible = hardware.visible_gpus()

    listed = run_command(["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], 60)
    assert {reading.uuid for reading in readings} == set(listed.out.split()) != set()
    assert set(listed.out.split()) <= set(visible)
    assert all(reading.memory_total_bytes and not reading.lost for reading in readings)
    statuses = {finding.check: finding.status for finding in check_host(visible, len(visible))}
    assert [statuses[name] for name in ("driver", "nvidia-smi", "cuda")] == ["ok"] * 3
