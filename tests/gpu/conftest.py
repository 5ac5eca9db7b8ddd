"""The tests of `make test-gpu`. They read and compute, and never drain, remove or set up a GPU.

Short of the whole site, they import only torch, NVML's bindings and what the models need.
"""

import pytest

from gputide.fabric.hardware.discovery import Machine


@pytest.fixture(scope="session")
def gpus():
    """Those that `up` would use. One that is there but unusable is an error, and no skip."""
    machine = Machine()
    if not machine.has_nvidia_device():
        pytest.skip("this machine has no NVIDIA GPU")
    if not (found := machine.usable_gpus()):
        pytest.skip("CUDA_VISIBLE_DEVICES leaves no GPU")
    return found
