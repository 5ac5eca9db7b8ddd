"""For training code that runs through `gputide jobs submit`."""

import atexit
import contextlib
import functools
import os
import sys
import weakref
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any, SupportsFloat

if TYPE_CHECKING:
    from gputide.recording.step_files import Phase
    from gputide.recording.steps import StepTimer

__all__ = ["end_step", "phase", "should_stop"]

# Longer than a job's own time-out, which torch does not tell. A job that hangs fails as stalled.
_VOTE_TIMEOUT = timedelta(days=1)
# By the job's default process group, with which each must go.
_voting_groups: weakref.WeakKeyDictionary[object, Any] = weakref.WeakKeyDictionary()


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

    votes = torch.tensor(int(asked), device="cpu")
    distributed.all_reduce(votes, group=_voting_group(distributed))
    return bool(votes.item())


def phase(name: "Phase") -> contextlib.AbstractContextManager[None]:
    """Times a part of the step for `gputide diagnose`. Outside gputide it does nothing.

    `name` is read, prepare, copy, compute, all_reduce or checkpoint.
    """
    timer = _timer()
    return timer.phase(name) if timer else contextlib.nullcontext()


def end_step(step: int, samples: int, loss: SupportsFloat | None = None) -> None:
    """Call on every rank after each step, with the samples that this rank took in it.

    Rank 0's loss and throughput go to TensorBoard files. Outside gputide it does nothing.
    """
    if timer := _timer():
        timer.end_step(step, samples, loss)


def _voting_group(distributed: Any) -> Any:
    """A process group of all ranks that takes the CPU's tensors.

    A vote over NCCL would wait for the GPU, and would fail in a script that never sets its device,
    as every rank would then vote on the first GPU.
    """
    world = distributed.group.WORLD
    # Such as "cuda:nccl". `get_backend` would not tell, for a group that was given no backend.
    if "cpu:" in distributed.get_backend_config():
        return world
    if world not in _voting_groups:
        _voting_groups[world] = distributed.new_group(backend="gloo", timeout=_VOTE_TIMEOUT)
    return _voting_groups[world]


def _timer() -> "StepTimer | None":
    run_dir = os.getenv("GPUTIDE_RUN_DIR")
    return _timer_of(run_dir, os.getpid()) if run_dir else None


@functools.cache
def _timer_of(run_dir: str, pid: int) -> "StepTimer":
    """By `pid` too, since a forked loader must not write to its parent's file."""
    from gputide.recording.steps import StepTimer, place_in_world

    timer = StepTimer(Path(run_dir), *place_in_world())
    atexit.register(lambda: timer.close() if os.getpid() == pid else None)
    return timer
