"""`should_stop`, as a user's training code meets it."""

import os
import subprocess
import sys
from datetime import timedelta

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


def ask_five_times(rank, folder):
    """Only rank 1 ever sees a stop file, and only from its fourth call."""
    os.environ.update(GPUTIDE_STOP_FILE=f"{folder}/stop-{rank}", GLOO_SOCKET_IFNAME="lo")
    group = {"rank": rank, "world_size": 2, "timeout": timedelta(seconds=60)}
    torch.distributed.init_process_group("gloo", f"file://{folder}/ranks", **group)
    answers = []
    for step in range(5):
        if (rank, step) == (1, 3):
            (folder / "stop-1").touch()
        answers.append(should_stop())
    (folder / f"rank-{rank}").write_text(str(answers))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


def test_all_ranks_are_told_at_the_same_call(tmp_path):
    torch.multiprocessing.start_processes(ask_five_times, (tmp_path,), 2, start_method="fork")

    answers = [(tmp_path / f"rank-{rank}").read_text() for rank in range(2)]
    assert answers == [str([False, False, False, True, True])] * 2
