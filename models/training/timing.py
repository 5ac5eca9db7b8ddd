"""Where a step's time goes. Whoever starts the run brings the timer."""

from contextlib import AbstractContextManager, nullcontext
from typing import Literal, Protocol, SupportsFloat

Phase = Literal["read", "prepare", "copy", "compute", "all_reduce", "checkpoint"]


class Timer(Protocol):
    def phase(self, name: Phase) -> AbstractContextManager[None]:
        """Also entered on the prefetching threads, for work that no step may have waited for."""

    def end_step(self, step: int, samples: int, loss: SupportsFloat | None = None) -> None:
        """`samples` are this rank's. Reading `loss` makes the CPU wait for the GPU."""


class NoTimer:
    def phase(self, name: Phase) -> AbstractContextManager[None]:
        return nullcontext()

    def end_step(self, step: int, samples: int, loss: SupportsFloat | None = None) -> None:
        pass
