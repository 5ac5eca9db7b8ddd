"""A ranker's health check, by which Ray Serve replaces it. Only the GPU's errors are faked."""

import asyncio

import pytest

from gputide.serving import ray_serve
from gputide.serving.errors import ServingError


class FailingDevice:
    error = None

    async def load(self, version):
        raise self.error


@pytest.fixture
def device():
    return FailingDevice()


@pytest.fixture
def ranker(device):
    ranker = ray_serve.RankerReplica.__new__(ray_serve.RankerReplica)  # Its start needs a node.
    ranker._scorer = device
    return ranker


def wrapped(cause):
    error = ValueError("the model is bad")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    "error",
    [
        RuntimeError("CUDA error: an illegal memory access was encountered\nSome advice."),
        wrapped(RuntimeError("CUDA failure 719: unspecified launch failure ; GPU=0")),
    ],
)
def test_an_error_that_kills_the_context_fails_every_later_health_check(ranker, device, error):
    asyncio.run(ranker.check_health())
    device.error = error
    with pytest.raises(ServingError, match="CUDA context is dead"):
        asyncio.run(ranker.load("v1"))
    with pytest.raises(ServingError, match="CUDA context is dead"):
        asyncio.run(ranker.check_health())


def test_an_error_that_passes_leaves_the_ranker_healthy(ranker, device):
    device.error = RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
    with pytest.raises(RuntimeError, match="out of memory"):
        asyncio.run(ranker.load("v1"))
    assert asyncio.run(ranker.check_health()) is None
