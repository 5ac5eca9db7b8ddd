"""Which jobs to stop when GPUs are needed, whether by serving or by a job that is ahead of them."""

from collections.abc import Iterable
from typing import NamedTuple

from gputide.lending.snapshot import JobView


class Holding(NamedTuple):
    """A job's GPUs, and how many of them would help whoever asks for them."""

    job: JobView
    gpus: int
    of_use: int


def cheapest_to_stop(holdings: Iterable[Holding], gpus: int) -> list[JobView]:
    """Jobs whose stop frees that many GPUs at little cost, or all if they have too few.

    Of two that cost the same, the one that comes later in `holdings` is taken.
    """
    chosen, freed = [], 0
    last_first = reversed(list(holdings))
    for holding in sorted(last_first, key=lambda each: _cost(each, gpus)):
        if freed >= gpus:
            break
        chosen.append(holding)
        freed += holding.of_use
    needed = []
    for holding in reversed(chosen):  # The last one may have made earlier ones needless.
        if freed - holding.of_use >= gpus:
            freed -= holding.of_use
        else:
            needed.append(holding.job)
    return needed[::-1]


def _cost(holding: Holding, wanted: int) -> tuple[bool, int, int, int]:
    """What a job's stop costs: its work, its priority, the GPUs that it strands, and its size."""
    job, left = holding.job, max(0, holding.gpus - wanted)
    at_work = bool(job.loan and job.loan.running and not job.loan.stopping)
    return at_work, job.priority, left if left < job.min_gpus else 0, holding.gpus
