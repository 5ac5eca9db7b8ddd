"""Finding a machine's GPUs, and the agent's hardware where they never leave it."""

import threading
from types import SimpleNamespace

import pynvml
import pytest

from gputide.base.errors import HostError
from gputide.fabric.hardware.fixed import FixedHardware
from gputide.fabric.hardware.visible_devices import select
from tests.fabric.fake_gpus import Card, FakeGpus
from tests.fabric.processes import wait_for

UUIDS = ["GPU-aa11", "GPU-aa22", "GPU-bb33"]
VISIBLE = "CUDA_VISIBLE_DEVICES"


def numbers(gpus):
    return [int(gpu.uuid[4]) for gpu in gpus]


@pytest.mark.parametrize(
    ("value", "indices"),
    [
        ("2,1", [2, 1]),
        (" 0, 2", [0, 2]),
        ("0,2,-1,1", [0, 2]),
        ("1,7,0", [1]),
        ("1gpu,2ampere", [1, 2]),
        ("0,,1", [0]),
        ("0,1,0", []),
        ("", []),
        ("none", []),
        ("GPU-bb33,GPU-aa1", [2, 0]),
        ("GPU-b,GPU-aa,GPU-aa11", [2]),
        ("GPU-b,0", [2]),
        ("GPU-cc,GPU-b", []),
    ],
)
def test_the_variable_is_read_as_cuda_reads_it(value, indices):
    assert select(value, UUIDS) == [UUIDS[index] for index in indices]


@pytest.mark.parametrize(
    ("environ", "most", "found"),
    [
        ({}, None, [1, 2, 3]),
        ({}, 2, [1, 2]),
        ({VISIBLE: "GPU-22,GPU-11"}, None, [2, 1]),
        ({VISIBLE: "0"}, None, [3]),
        ({VISIBLE: "0", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, None, [1]),
        ({VISIBLE: "2,0"}, 1, [2]),
        ({VISIBLE: "3"}, None, []),
    ],
)
def test_the_gpus_are_those_that_cuda_would_take(tmp_path, environ, most, found):
    fake = FakeGpus(tmp_path, Card(1), Card(2), Card(3, speed=2), environ=environ)
    assert numbers(fake.machine.usable_gpus(most)) == found


def test_a_machine_with_no_nvidia_device_has_no_gpu_and_no_error(tmp_path):
    machine = FakeGpus(tmp_path).machine
    assert (machine.has_nvidia_device(), machine.usable_gpus()) == (False, [])


@pytest.mark.parametrize("value", ["", "-1"])
def test_gpus_that_are_hidden_need_no_driver(tmp_path, value):
    machine = FakeGpus(tmp_path, Card(1, driver=None), environ={VISIBLE: value}).machine
    assert (machine.has_nvidia_device(), machine.usable_gpus()) == (True, [])


@pytest.mark.parametrize(
    ("cards", "options", "words"),
    [
        ([Card(1, driver=None)], {}, r"\(0000:1b:00.0\), with no driver; install NVIDIA's"),
        ([Card(1, driver="nouveau")], {}, "bound to nouveau and not to NVIDIA's driver"),
        ([Card(1, shown=False)], {}, "libnvidia-ml.so.1 is missing"),
        (
            [Card(1, shown=False)],
            {"environ": {"container": "podman"}},
            "was given none.*--gpus all",
        ),
        ([Card(1)], {"nvml_error": pynvml.NVMLError_LibRmVersionMismatch}, "restart the machine"),
        ([], {"nvml_error": pynvml.NVMLError_Unknown}, r"NVML did not start \(Unknown Error"),
        ([Card(1), Card(2, driver=None)], {}, "the NVIDIA GPU at 0000:2b:00.0 has no driver"),
        ([Card(1), Card(2, shown=False)], {}, "NVML does not list the NVIDIA GPU at 0000:2b"),
        ([Card(1), Card(2, lost=True)], {}, r"cannot open its GPU number 1 \(GPU is lost"),
        ([Card(1), Card(2, mig=True)], {}, "GPU-22.* is in MIG mode.*-mig 0"),
        ([Card(1, mig=True)], {"environ": {VISIBLE: "0"}}, "GPU-11.* is in MIG mode"),
        ([Card(1, mig=True)], {"environ": {VISIBLE: "MIG-ab"}}, "names the MIG instance MIG-ab"),
        ([Card(1)], {"cuda_error": "driver too old\nmore"}, "GPU-11.*: driver too old; check"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_an_error_with_its_cause(tmp_path, cards, options, words):
    with pytest.raises(HostError, match=words):
        FakeGpus(tmp_path, *cards, **options).machine.usable_gpus()


def test_a_container_uses_the_gpus_that_it_was_given_of_those_on_the_bus(tmp_path):
    (tmp_path / ".dockerenv").touch()
    fake = FakeGpus(tmp_path, Card(1, shown=False), Card(2))
    assert numbers(fake.machine.usable_gpus()) == [2]


@pytest.mark.parametrize(("environ", "most"), [({VISIBLE: "GPU-11"}, None), ({}, 1)])
def test_gpus_that_were_left_out_may_be_unusable(tmp_path, environ, most):
    cards = Card(1), Card(2, mig=True), Card(3, driver="vfio-pci")
    assert numbers(FakeGpus(tmp_path, *cards, environ=environ).machine.usable_gpus(most)) == [1]


def fixed(fake, *cards, wait_s=60):
    """Each call of its `readings` comes late enough for new polls."""
    now = SimpleNamespace(s=0)

    class Later(FixedHardware):
        def readings(self):
            now.s += 2
            return super().readings()

    uuids = [card.uuid for card in cards]
    return Later(uuids, fake.machine, fake.machine.root / "locks", lambda: now.s, wait_s)


def test_a_fixed_gpu_that_hangs_hides_no_others_readings(tmp_path):
    hung, well = Card(1, answers=threading.Event()), Card(2)
    hardware = fixed(FakeGpus(tmp_path, hung, well), hung, well, wait_s=0.01)
    wait_for(lambda: [reading.uuid for reading in hardware.readings()] == [well.uuid])
    hung.answers.set()
    wait_for(lambda: len(hardware.readings()) == 2)


def test_a_fixed_host_admits_its_own_gpus_whoever_else_has_them_open_and_releases_none(tmp_path):
    own, other = Card(1), Card(2)
    hardware = fixed(FakeGpus(tmp_path, own, other), own)
    hardware.claim(own.uuid)
    assert [(reading.uuid, reading.power_w) for reading in hardware.readings()] == [(own.uuid, 70)]
    with pytest.raises(HostError, match="not one of this host's GPUs"):
        hardware.admit(other.uuid)
    with pytest.raises(HostError, match="never released"):
        hardware.release(own.uuid)
    assert hardware.visible_gpus() == [own.uuid]


def test_a_fixed_gpu_that_nvml_cannot_read_is_lost_if_the_bus_says_so(tmp_path):
    fake = FakeGpus(tmp_path, card := Card(1))
    hardware, fake.cards = fixed(fake, card), []
    assert (hardware.readings(), hardware.visible_gpus()) == ([], [card.uuid])
    (tmp_path / "sys/bus/pci/devices" / card.address / "config").write_bytes(b"\xff" * 64)
    assert [reading.lost for reading in hardware.readings()] == [True]
    assert hardware.visible_gpus() == []


def test_a_fixed_gpu_is_refused_with_the_cause_until_it_is_fit_again(tmp_path):
    card, absent = Card(1, mig=True), Card(2)
    fake = FakeGpus(tmp_path, card, nvml_error=pynvml.NVMLError_LibRmVersionMismatch)
    hardware = fixed(fake, card, absent)
    assert (hardware.visible_gpus(), hardware.readings()) == ([], [])
    with pytest.raises(HostError, match="different versions"):
        hardware.admit(card.uuid)
    fake.nvml_error = None
    with pytest.raises(HostError, match="MIG mode"):
        hardware.admit(card.uuid)
    with pytest.raises(HostError, match="compare `nvidia-smi -L` with site"):
        hardware.admit(absent.uuid)

    card.mig = False
    hardware.admit(card.uuid)
    card.lost = True
    assert [reading.lost for reading in hardware.readings()] == [True]
    assert hardware.visible_gpus() == []
    with pytest.raises(HostError, match="fallen off the bus"):
        hardware.admit(card.uuid)
