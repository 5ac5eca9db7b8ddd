"""`should_stop`, as a user's training code meets it."""

import os
import subprocess
import sys

from gputide.job import should_stop

# Only rank 1 ever sees a stop file, and only from its fourth call. One import serves both ranks.
TWO_RANKS = """
import datetime, os, pathlib
import torch.distributed as distributed
from gputide.job import should_stop

rank = 0 if (child := os.fork()) else 1
os.environ["GPUTIDE_STOP_FILE"] = f"stop-{rank}"
distributed.init_process_group(
    "gloo",
    store=distributed.FileStore("store", 2),
    rank=rank,
    world_size=2,
    timeout=datetime.timedelta(seconds=60),
)
answers = []
for step in range(5):
    if (rank, step) == (1, 3):
        pathlib.Path("stop-1").touch()
    answers.append(should_stop())
pathlib.Path(f"rank-{rank}").write_text(str(answers))
distributed.barrier()
if child:
    os.waitpid(child, 0)
os._exit(0)
"""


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


def test_all_ranks_are_told_at_the_same_call(tmp_path):
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run([sys.executable, "-c", TWO_RANKS], cwd=tmp_path, env=environment, check=True)

    answers = [(tmp_path / f"rank-{rank}").read_text() for rank in range(2)]
    assert answers == [str([False, False, False, True, True])] * 2
