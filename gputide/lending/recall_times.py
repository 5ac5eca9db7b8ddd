"""How long a recall of any size takes, judged by the site's recent recalls."""

import math
from collections import Counter, deque
from collections.abc import Hashable, Iterable
from statistics import median_low
from typing import NamedTuple

RECALLS_REMEMBERED = 10
# Room in the deadline for a way home that is slower than usual.
_HEADROOM = 1.2
# Enough for most jobs to save.
_LEAST_GRACE_S = 2
# If this many recalls all met a fault, the fault is part of the usual way home.
_FAULTS_TO_BE_USUAL = 3

# What each move adds to a recall from an H3 Falcon, by its logged times: 7.5 s to detach, 12.6 s to
# attach, and its share of the listings that no write overlaps.
CHASSIS_MOVE_S = 22
# More Ray nodes than this starting at once on one machine starve each other and the gateway.
STARTS_PER_HOST = 2


def starts_at_once(homes: Iterable[Hashable]) -> int:
    """How many rankers may start side by side, given each GPU's host."""
    return sum(min(gpus, STARTS_PER_HOST) for gpus in Counter(homes).values())


class ReturnTime(NamedTuple):
    """The time from a job's stop until all its GPUs serve. The defaults are a real chassis's."""

    # One GPU's detach and attach. The chassis moves one at a time.
    move_s: float = CHASSIS_MOVE_S
    # One ranker's start, and how many start side by side.
    start_s: float = 15
    parallel_starts: int = 8
    # The training host's own GPUs, which are lent first and need no move.
    unmoved: int = 1
    # What GPUs do side by side, such as ending a lease.
    other_s: float = 0

    def seconds(self, gpus: int) -> float:
        """The time for that many GPUs. The chassis or the starts set it, whichever is slower."""
        moves = max(0, gpus - self.unmoved)
        by_chassis_s = moves * self.move_s + self.start_s
        rounds = math.ceil(gpus / self.parallel_starts)
        return self.other_s + max(by_chassis_s, min(moves, 1) * self.move_s + rounds * self.start_s)


class MeasuredRecall(NamedTuple):
    gpus: int
    took_s: float
    stop_job_s: float
    # The slowest GPU's move and ranker start. None if the recall had no such step.
    move_s: float | None
    start_s: float | None
    met_fault: bool = False
    # How many GPUs the chassis moved, if that is known.
    moves: int = 0

    @property
    def s_per_move(self) -> float | None:
        """What each move added. The slowest of several took longer, and may overlap another."""
        if self.move_s is None or self.moves < 2:
            return self.move_s
        moving_s = max(self.took_s - self.stop_job_s - (self.start_s or 0), 0)
        return min(self.move_s, moving_s / self.moves)


class RecallEstimate:
    def __init__(self, first_guess: ReturnTime) -> None:
        """`first_guess` stands for each part that no remembered recall has measured."""
        self._first_guess = self._way = first_guess
        self._recalls: deque[MeasuredRecall] = deque(maxlen=RECALLS_REMEMBERED)
        # The recalls that show the usual way home.
        self._usual: list[MeasuredRecall] = []
        # The most that any of them took beyond the usual way home: the job's stop, and mishaps.
        self._beyond_s = 0.0

    @property
    def unmoved(self) -> int:
        return self._way.unmoved

    def learn(self, recall: MeasuredRecall) -> None:
        """Takes in a recall. One that met a fault, or a lone slow one, shrinks no later loan."""
        recalls, guess = self._recalls, self._first_guess
        recalls.append(recall)
        usual = [each for each in recalls if not each.met_fault]
        if not usual and len(recalls) >= _FAULTS_TO_BE_USUAL:
            usual = list(recalls)
        self._usual = usual
        moves_s = [each.s_per_move for each in usual if each.s_per_move is not None]
        starts_s = [each.start_s for each in usual if each.start_s is not None]
        way = guess._replace(
            move_s=median_low(moves_s or [guess.move_s]),
            start_s=median_low(starts_s or [guess.start_s]),
        )
        others_s = [each.took_s - each.stop_job_s - way.seconds(each.gpus) for each in usual]
        self._way = way = way._replace(other_s=max(0, median_low(others_s or [0])))
        self._beyond_s = max(0, *(each.took_s - way.seconds(each.gpus) for each in recalls))

    def slowest_s(self, gpus: int) -> float | None:
        """What the slowest recent recall would have taken with that many. None before the first."""
        return self._way.seconds(gpus) + self._beyond_s if self._recalls else None

    def most_gpus(self, gpus: int, deadline_s: float) -> int:
        """How many of `gpus` can return by the deadline.

        One may always be lent, or no recall would ever show that the site has become faster.
        """
        while gpus > 1 and _HEADROOM * self._way.seconds(gpus) + _LEAST_GRACE_S > deadline_s:
            gpus -= 1
        return gpus

    def grace_s(self, gpus: int, deadline_s: float) -> float:
        """What the way home leaves of the deadline for the job to stop."""
        # Until a usual recall has been measured, half of the deadline is kept for the way home.
        way_s = max(self._way.seconds(gpus), 0 if self._usual else deadline_s / 2)
        return max(deadline_s - _HEADROOM * way_s, _LEAST_GRACE_S)
