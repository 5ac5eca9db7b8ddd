"""Which ranks torchrun gets on which host. tests/whole_site/test_loan_clusters.py runs them."""

import pytest

from gputide.training.torchrun import rank_variables, ranks_by_host


@pytest.mark.parametrize(
    ("nproc_per_node", "ranks"),
    [
        # The default, and what `gpu` and `auto` come to.
        (3, [3, 4, 1]),
        # $GPUTIDE_NUM_GPUS.
        (8, [3, 4, 1]),
        (2, [2, 2, 1]),
    ],
)
def test_each_gpu_gets_a_rank_unless_the_job_asks_for_fewer_on_a_host(nproc_per_node, ranks):
    assert list(ranks_by_host({"a": 3, "b": 4, "c": 1}, nproc_per_node).values()) == ranks


def test_ranks_are_numbered_through_hosts_with_unequal_gpus():
    ranks = {"a": 1, "b": 2, "c": 1}
    names = ("RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK", "WORLD_SIZE")
    given = [rank_variables(ranks, host, n) for host, count in ranks.items() for n in range(count)]
    assert ["".join(each[name] for name in names) for each in given] == [
        "00104",
        "10214",
        "21214",
        "30124",
    ]
