"""For training code that runs through `gputide jobs submit`."""

import os
import sys
from pathlib import Path

__all__ = ["should_stop"]


def should_stop() -> bool:
    """True once the GPUs are recalled: save a checkpoint in `GPUTIDE_RUN_DIR`, and exit.

    Under `torch.distributed` this is a collective. Every rank must call it equally often, and all
    get the same answer at the same call. Outside gputide it is always false.
    """
    stop_file = os.getenv("GPUTIDE_STOP_FILE")
    if not stop_file:
        return False
    asked = Path(stop_file).exists()
    distributed = sys.modules.get("torch.distributed")
    if not (distributed and distributed.is_available() and distributed.is_initialized()):
        return asked

    import torch

    # Such as "cuda:nccl". `get_backend` would not tell, for a group that was given no backend.
    device = "cpu" if "cpu:" in distributed.get_backend_config() else "cuda"
    votes = torch.tensor(int(asked), device=device)
    distributed.all_reduce(votes)
    return bool(votes.item())
