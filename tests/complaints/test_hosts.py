"""What others found in the way when they took a GPU from a running host."""

import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from gputide.fabric.errors import HeldError
from gputide.fabric.hardware.polls import REFRESH_S, STALE_S
from tests.fabric.hotplug.fake_machine import FakeMachine
from tests.fabric.processes import wait_for


def test_a_leftover_child_of_a_crashed_worker_blocks_the_detach_and_is_named(tmp_path):
    """ray#26118. The holder is a real process, found through its real entry in /proc."""
    machine = FakeMachine(tmp_path, "GPU-a", ports=1)
    agent = machine.agent()
    # The worker opens the GPU, starts a child that inherits it, and is killed.
    script = 'exec 3<"$0" 4<&0; cat <&4 >/dev/null & echo $!; kill -9 $$'
    node = machine.node(machine.cards["GPU-a"])
    with subprocess.Popen(
        ["sh", "-c", script, node], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as worker:
        orphan = int(worker.stdout.readline())
        worker.wait()
        entry = tmp_path / f"proc/{orphan}"
        entry.symlink_to(f"/proc/{orphan}")
        wait_for(lambda: (entry / "comm").read_text() == "cat\n")

        with pytest.raises(HeldError, match=rf"held by cat \(pid {orphan}\)") as refusal:
            agent.release("GPU-a")
        assert refusal.value.pids == {orphan}
        assert machine.in_service("GPU-a")

    wait_for(lambda: not (entry / "fd/3").exists())  # its input has closed
    agent.release("GPU-a")
    machine.detach("GPU-a")


def test_monitoring_lets_a_gpu_go_and_finds_it_again(tmp_path):
    """dcgm-exporter#706."""
    machine = FakeMachine(tmp_path, "GPU-a", "GPU-b")
    agent = machine.agent()
    looking, look_ends = threading.Event(), threading.Event()
    during_removal = []

    def before(step):
        if not looking.is_set():
            looking.set()
            look_ends.wait()
        elif step.startswith("remove"):
            machine.sleep(STALE_S + 1)
            during_removal.append(agent.readings())

    machine.before = before
    with ThreadPoolExecutor(2) as pool:
        pool.submit(agent.readings)
        looking.wait()
        release = pool.submit(agent.release, "GPU-a")
        with pytest.raises(TimeoutError):
            release.result(timeout=0.05)
        steps_during_the_look = list(machine.steps)
        look_ends.set()
        release.result()
    assert set(steps_during_the_look) <= {"nvml"}  # the other GPU's look
    assert during_removal == [[]]
    assert machine.steps.count("nvml") <= 3  # one look at each GPU, and the release's own
    machine.detach("GPU-a")
    assert [reading.uuid for reading in agent.readings()] == ["GPU-b"]

    machine.appear(machine.attach("GPU-a", 2))  # at another address
    agent.admit("GPU-a")
    machine.sleep(REFRESH_S)
    assert {r.uuid: r.power_w for r in agent.readings()} == {"GPU-b": 250.5, "GPU-a": 250.5}
