"""Discovery and readings, against what torch finds through CUDA."""

import pytest
import torch

from gputide.fabric.hardware.discovery import Machine
from gputide.fabric.hardware.fixed import FixedHardware

HELD_BYTES = 2**28


@pytest.fixture
def cuda(gpus):
    """torch's devices, by UUID."""
    devices = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    return {f"GPU-{device.uuid}": device for device in devices}


def test_nvml_and_cuda_agree_on_the_gpus_and_where_they_are(gpus, cuda):
    assert {gpu.uuid for gpu in gpus} == cuda.keys()
    for gpu in gpus:
        assert int(gpu.address.split(":")[1], 16) == cuda[gpu.uuid].pci_bus_id


def test_a_uuids_prefix_chooses_that_gpu(gpus):
    last = gpus[-1]
    assert Machine(environ={"CUDA_VISIBLE_DEVICES": last.uuid[:20]}).usable_gpus() == [last]


def test_each_gpu_is_admitted_and_its_readings_show_memory_that_is_in_use(gpus, cuda, tmp_path):
    held = [torch.ones(HELD_BYTES, dtype=torch.uint8, device=index) for index in range(len(gpus))]
    hardware = FixedHardware(cuda, Machine(), tmp_path, readings_wait_s=60)
    for gpu in gpus:
        hardware.admit(gpu.uuid)
    readings = {reading.uuid: reading for reading in hardware.readings()}

    assert hardware.visible_gpus() == list(cuda)
    assert readings.keys() == cuda.keys()
    for (uuid, device), tensor in zip(cuda.items(), held, strict=True):
        reading = readings[uuid]
        assert (reading.lost, reading.simulated) == (False, False)
        assert reading.memory_total_bytes == pytest.approx(device.total_memory, rel=0.1)
        assert reading.memory_used_bytes >= tensor.numel()
        assert 0 <= reading.utilization <= 1
        assert 0 < reading.temperature_c < 120
