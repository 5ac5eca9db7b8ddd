"""`should_stop`, as a user's training code meets it."""

import os
import subprocess
import sys
from datetime import timedelta

import pytest
import torch

from gputide.job import should_stop


def test_outside_gputide_it_is_false(monkeypatch):
    monkeypatch.delenv("GPUTIDE_STOP_FILE", raising=False)
    assert should_stop() is False


def test_a_lone_process_is_told_once_the_stop_file_exists(monkeypatch, tmp_path):
    monkeypatch.setenv("GPUTIDE_STOP_FILE", str(tmp_path / "stop"))
    assert should_stop() is False
    (tmp_path / "stop").touch()
    assert should_stop() is True


def test_it_imports_neither_torch_nor_ray(tmp_path):
    script = "import sys, gputide.job; gputide.job.should_stop(); print(*sys.modules)"
    environment = {**os.environ, "GPUTIDE_STOP_FILE": str(tmp_path / "stop")}
    modules = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert not {"torch", "ray"} & set(modules.split())


def ask_five_times(rank, folder, backend):
    """Only rank 1 ever sees a stop file, and only from its fourth call."""
    os.environ.update(GPUTIDE_STOP_FILE=f"{folder}/stop-{rank}", GLOO_SOCKET_IFNAME="lo")
    group = {"rank": rank, "world_size": 2, "timeout": timedelta(seconds=60)}
    answers = []
    # A script may end its process group and begin another.
    for world, steps in enumerate([range(2), range(2, 5)]):
        torch.distributed.init_process_group(backend, f"file://{folder}/world-{world}", **group)
        for step in steps:
            if (rank, step) == (1, 3):
                (folder / "stop-1").touch()
            answers.append(should_stop())
        torch.distributed.destroy_process_group()
    (folder / f"rank-{rank}").write_text(str(answers))


# The second takes only CUDA's tensors, as NCCL does.
@pytest.mark.parametrize("backend", ["gloo", "cuda:gloo"])
def test_all_ranks_are_told_at_the_same_call_and_none_touches_a_gpu(tmp_path, backend):
    arguments = tmp_path, backend
    torch.multiprocessing.start_processes(ask_five_times, arguments, 2, start_method="fork")

    answers = [(tmp_path / f"rank-{rank}").read_text() for rank in range(2)]
    assert answers == [str([False, False, False, True, True])] * 2
