"""A training script. Usage: ranks.py NAME DATA_DIR [fail|until-told]"""

import json
import os
import sys
from pathlib import Path

import torch
from torch import distributed

from gputide import job


def train(name, data, mode=""):
    total = torch.ones(1)
    distributed.all_reduce(total)
    rank = distributed.get_rank()
    seen = {"total": int(total), "data": data, **os.environ}
    Path(os.environ["GPUTIDE_RUN_DIR"], f"{name}-{rank}.json").write_text(json.dumps(seen))
    print(f"{name} says rank {rank}")
    if mode == "fail" and rank == distributed.get_world_size() - 1:
        raise ValueError("the last rank fails")
    while mode == "until-told" and not job.should_stop():
        job.end_step(0, samples=1)


if __name__ == "__main__":
    distributed.init_process_group("gloo")
    train(*sys.argv[1:])
    distributed.destroy_process_group()
