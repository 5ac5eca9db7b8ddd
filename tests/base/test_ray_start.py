"""`ray start` on a host that has lost a GPU, with a fake NVML."""

import pytest
from ray._private.accelerators import NvidiaGPUAcceleratorManager
from ray._private.resource_and_label_spec import ResourceAndLabelSpec
from ray._private.thirdparty import pynvml

from gputide.base import ray_start

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def first_gpu_is_lost(monkeypatch):
    def open_gpu(which):
        if which in (0, "GPU-lost"):
            raise pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)
        return which

    for name, fake in {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: 2,
        "nvmlDeviceGetHandleByIndex": open_gpu,
        "nvmlDeviceGetHandleByUUID": open_gpu,
        "nvmlDeviceGetName": lambda _: "NVIDIA A100-SXM4-40GB",
    }.items():
        monkeypatch.setattr(pynvml, name, fake)
    # So that it is put back afterwards.
    name = "get_current_node_accelerator_type"
    monkeypatch.setattr(NvidiaGPUAcceleratorManager, name, vars(NvidiaGPUAcceleratorManager)[name])


def resources():
    spec = ResourceAndLabelSpec(num_cpus=1, num_gpus=1, object_store_memory=80 * 10**6)
    return spec.resolve(is_head=False, node_ip_address="127.0.0.1").to_resource_dict()


@pytest.mark.parametrize(("own", "has_a_type"), [("GPU-healthy", True), ("GPU-lost", False)])
def test_a_lost_gpu_stops_rays_own_start_but_not_ours(monkeypatch, own, has_a_type):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", own)
    with pytest.raises(pynvml.NVMLError):
        resources()

    ray_start.spare_other_gpus()
    offered = resources()
    assert (offered["GPU"], "accelerator_type:A100" in offered) == (1, has_a_type)
