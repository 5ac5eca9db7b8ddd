import pynvml
import pytest

from gputide.fabric.errors import HostError
from gputide.fabric.hardware.nvml import NvmlHardware
from gputide.fabric.telemetry.readings import GpuReading
from tests.fabric.fake_nvml import FakeGpu, FakeNvml


def test_the_fake_has_only_names_that_pynvml_has():
    names = {name for name in vars(FakeNvml) if not name.startswith("_")}
    assert names - set(dir(pynvml)) == set()


def test_readings_are_in_our_units_and_none_where_unsupported():
    nvml = FakeNvml(FakeGpu("GPU-a"), FakeGpu("GPU-b", has_sensors=False))
    assert NvmlHardware(nvml).readings() == [
        GpuReading("GPU-a", 0.4, 1024, 4096, 250.5, 61.0),
        GpuReading("GPU-b", None, None, None, None, None),
    ]
    assert nvml.open_sessions == 0


def test_only_a_visible_gpu_can_be_claimed():
    hardware = NvmlHardware(FakeNvml(FakeGpu("GPU-a")))
    hardware.claim("GPU-a")
    with pytest.raises(HostError, match="does not see GPU-b; it sees GPU-a"):
        hardware.claim("GPU-b")


def test_release_names_the_holders_until_they_end():
    gpu = FakeGpu("GPU-a", pids=[41, 42])
    nvml = FakeNvml(gpu)
    hardware = NvmlHardware(nvml)
    with pytest.raises(HostError, match=r"held by python \(pid 41\), python \(pid 42\)"):
        hardware.release("GPU-a")

    gpu.pids.clear()
    hardware.release("GPU-a")
    nvml.gpus = ()
    hardware.release("GPU-a")  # again, after the detach
    assert nvml.open_sessions == 0


def test_a_lost_gpu_hides_no_other_and_does_not_count_as_released():
    nvml = FakeNvml(FakeGpu("GPU-a", lost=True), FakeGpu("GPU-b"))
    hardware = NvmlHardware(nvml)
    assert hardware.visible_gpus() == ["GPU-b"]
    with pytest.raises(HostError, match="GPU is lost"):
        hardware.release("GPU-a")
    assert nvml.open_sessions == 0


def test_a_missing_driver_is_a_clear_error():
    with pytest.raises(HostError, match="install and load NVIDIA's driver"):
        NvmlHardware(FakeNvml(has_driver=False)).visible_gpus()
