"""When the drill takes a site of fixed GPUs with two loans to have healed."""

from types import SimpleNamespace as Fake

import pytest

from gputide.config.plan import Pool, PoolGpu
from gputide.tools.drill.observer import health_problems
from gputide.tools.drill.rules import Lease

LEASES = [
    Lease("gpu-1", "host-1", "job-1"),
    Lease("gpu-2", "host-1", "job-2"),
    Lease("gpu-3", "host-2", "job-2"),
]
POOL = Pool(gpus=[PoolGpu(id=gpu, uuid=gpu, home=h) for gpu, h, _ in LEASES], training_host=None)


def problems(leases, **of_the_last_gpu):
    gpus = [Fake(id=gpu, host=host, use="training", job=job) for gpu, host, job in LEASES]
    vars(gpus[-1]).update(of_the_last_gpu)
    decision = Fake(code="on_loan", reason="job-1 has 1 GPU")
    status = Fake(gpus=gpus, problems=[], rankers=0, decision=decision)
    return list(health_problems(status, {each.gpu: each.host for each in leases}, leases, POOL))


@pytest.mark.parametrize(
    ("leases", "change", "found"),
    [
        (LEASES, {}, []),
        (LEASES, {"job": None}, ["gpu-3 is lent, but job-1 has 1 GPU"]),
        (LEASES, {"job": "job-1"}, ["gpu-3 is lent, but job-1 has no lease with it"]),
        (LEASES[:2], {}, ["gpu-3 should be on host-2, but no host has it"]),
        (LEASES, {"use": "serving"}, ["0 of 1 rankers are ready"]),
    ],
)
def test_each_lent_gpu_must_be_in_its_own_job_s_lease_on_its_own_host(leases, change, found):
    assert problems(leases, **change) == found
