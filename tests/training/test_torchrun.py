"""Which ranks torchrun gets on which host. tests/whole_site/test_loan_clusters.py runs them."""

import json
import os
import subprocess
import sys

import pytest

from gputide.fabric.agent import job_startup
from gputide.training.torchrun import rank_variables, ranks_by_host

# Found by each of a job's Pythons. It writes down the other hosts' ranks instead of calling Ray.
WITHOUT_RAY = """
import json, sys, types

def run(own, others):
    with open("others.jsonl", "a") as file:
        print(json.dumps(others), file=file)
    return own.wait()

name = "gputide.training.remote_ranks"
sys.modules[name] = types.SimpleNamespace(Rank=lambda _, variables: variables, run=run)
"""
NOTE_THE_RANK = """
import json, os
json.dump(dict(os.environ), open(f"rank-{os.environ['RANK']}.json", "w"))
"""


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


@pytest.mark.slow
def test_other_hosts_keep_their_own_gpus_when_torchrun_gives_each_rank_one(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(WITHOUT_RAY)
    (tmp_path / "script.py").write_text(NOTE_THE_RANK)
    environment = {
        **os.environ,
        **job_startup.entry_variables(tmp_path, {"PYTHONPATH": str(tmp_path)}),
        **job_startup.spanning_variables({"first": 2, "second": 1}),
        "CUDA_VISIBLE_DEVICES": "GPU-a,GPU-b",
        "RAY_ADDRESS": "127.0.0.1:1",
    }
    # As `torchrun --virtual-local-rank` starts its ranks.
    rank = "RANK={} LOCAL_RANK=0 LOCAL_WORLD_SIZE=2 CUDA_VISIBLE_DEVICES={} $PYTHON_EXEC script.py"
    script = f"export EXPORTED=yes; {rank.format(0, 'GPU-a')} && {rank.format(1, 'GPU-b')}"
    command = [sys.executable, "-m", job_startup.__name__, "sh", "-c", script]
    subprocess.run(command, env=environment, check=True)

    ranks = [json.loads((tmp_path / f"rank-{n}.json").read_text()) for n in range(2)]
    assert [(each["CUDA_VISIBLE_DEVICES"], each["LOCAL_RANK"]) for each in ranks] == [
        ("GPU-a", "0"),
        ("GPU-b", "0"),
    ]
    (other,) = json.loads((tmp_path / "others.jsonl").read_text())["second"]
    assert (other["RANK"], other["WORLD_SIZE"], other["EXPORTED"]) == ("2", "3", "yes")
    assert "CUDA_VISIBLE_DEVICES" not in other
