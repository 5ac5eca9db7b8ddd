"""A training lease's share of its host."""

import pytest

from gputide.fabric.agent import offers
from gputide.fabric.ray_nodes import ObjectStore

GB = 10**9


def host(shared_memory=50 * GB, disk=500 * GB, free_memory=90 * GB):
    return offers.Capacity(32, 100 * GB, free_memory, shared_memory, disk)


@pytest.mark.parametrize(
    ("capacity", "share", "store"),
    [
        (host(shared_memory=100 * GB), 1, ObjectStore(30 * GB)),
        (host(), 1, ObjectStore(25 * GB)),
        (host(), 0.2, ObjectStore(5 * GB)),
        # Another job has filled the host, and Ray refuses a store above the free memory.
        (host(free_memory=10 * GB), 0.75, ObjectStore(5 * GB)),
        # Docker's default.
        (host(shared_memory=64 * 2**20), 0.5, ObjectStore(15 * GB, on_disk=True)),
        (host(shared_memory=64 * 2**20, disk=8 * GB), 1, ObjectStore(4 * GB, on_disk=True)),
        (host(shared_memory=GB, disk=0), 1, ObjectStore(GB // 2)),
        (host(shared_memory=0, disk=0), 1, ObjectStore(80 * 10**6)),
    ],
)
def test_the_object_store_is_a_share_of_memory_that_fits_its_place(capacity, share, store):
    assert offers.object_store(capacity, share) == store


def test_leases_divide_the_cores_but_each_has_one_for_every_worker_and_for_ray_data():
    assert [offers.cpus(host(), gpus / 4, gpus) for gpus in (1, 3)] == [8, 24]
    assert offers.cpus(host(), 1, gpus=0) == 32
    assert offers.cpus(offers.Capacity(2, GB, GB, GB, GB), 0.5, gpus=4) == 5


@pytest.mark.parametrize(("gpus", "cpus"), [((2, 2), [2, 3]), ((1, 3), [2, 3]), ((3, 1), [3, 2])])
def test_the_workers_of_simulated_gpus_cannot_all_land_on_one_host(gpus, cpus):
    by_host = dict(zip("ab", gpus, strict=True))
    assert [offers.cpus_across_simulated_hosts(by_host, name) for name in by_host] == cpus
