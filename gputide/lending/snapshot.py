"""What the policy is shown, and what it may answer."""

import math
import sys
from collections import defaultdict
from typing import Literal, NamedTuple

from gputide.lending.capacity import Capacity
from gputide.lending.forecast import Outlook
from gputide.lending.traffic import Window

# A loan takes a GPU through these in order. One that is starting for the first time is `returning`.
GpuState = Literal["serving", "trial", "leaving", "lent", "recalled", "returning", "quarantined"]
# The states from which a recall can bring a GPU back.
AWAY: tuple[GpuState, ...] = ("trial", "leaving", "lent")
HOMEWARD: tuple[GpuState, ...] = ("recalled", "returning")


class GpuView(NamedTuple):
    uuid: str
    # `out`: it is not away, and gives no capacity, because a host is silent or cordoned.
    state: GpuState | Literal["out"]
    # While serving, zero unless the gateways route to it. Otherwise what it is expected to score,
    # which is zero for one whose return is in trouble.
    capacity_rps: float = 0.0
    # Its last trip to training failed, so it is not sent again for now.
    barred: bool = False
    # What keeps it out of loans, and ends the one that it is in, such as an override.
    kept: str = ""
    # The host on which it trains.
    host: str = ""
    # The job that it is lent to. One on trial, or left over from a loan, has none yet.
    job: str | None = None
    # A host that it needs, and that does not answer. It may train on, but is not lent anew.
    silent_host: str = ""

    @property
    def lendable(self) -> bool:
        is_unfit = self.barred or self.state in ("quarantined", "out")
        return not (is_unfit or self.kept or self.silent_host)

    @property
    def is_cut_off(self) -> bool:
        """Whether a silent host would keep it from serving."""
        return bool(self.silent_host) and not self.capacity_rps

    @property
    def is_stuck(self) -> bool:
        """Whether its return is in trouble, so that no job should wait for it."""
        return self.state == "returning" and not self.capacity_rps


class LoanView(NamedTuple):
    began_s: float
    stopping: bool = False
    # False while its GPUs gather and its leases start, when a recall costs it no work.
    running: bool = True


class JobView(NamedTuple):
    id: str
    min_gpus: int
    max_gpus: int
    priority: int = 0
    # None while it waits.
    loan: LoanView | None = None
    waiting_since_s: float = -math.inf
    # The hosts on which its data is staged and fresh. No GPU is lent to wait for a copy.
    ready_on: frozenset[str] = frozenset()
    # The hosts that cannot stage it now, or are so slow at it that no GPU is held back for it.
    unfit_hosts: frozenset[str] = frozenset()


class Reservation(NamedTuple):
    """A time for which an operator wants capacity: a sale's rate, or for a freeze, all there is."""

    label: str
    starts_s: float
    rps: float = math.inf
    ends_s: float = math.inf

    @property
    def is_freeze(self) -> bool:
        return self.rps == math.inf


class Burn(NamedTuple):
    """The error budget burns too fast if both windows spend it at `limit` times the fair rate."""

    long: Window
    short: Window
    limit: float


class TrafficEvidence(NamedTuple):
    # When at least half of the gateways last gave evidence, or else when the controller started.
    observed_at_s: float
    # When the quietest gateway that counts was last seen to answer a request.
    moved_at_s: float
    covered_s: float = 0.0
    rps: float = 0.0
    calm_peak_rps: float = 0.0
    # The fewest requests that were waiting at any of the last readings.
    queued: int = 0
    # What a lend is judged by, what a recall is, and what has happened in the trial.
    record: Window = Window()
    recent: Window = Window()
    trial: Window = Window()
    burns: tuple[Burn, ...] = ()


class Past(NamedTuple):
    """What the policy's earlier decisions led to."""

    trial_began_s: float = -math.inf
    # When load last exceeded what was serving, which explains the misses since.
    overloaded_at_s: float = -math.inf
    no_lend_before_s: float = -math.inf
    # What a job loses to a restart.
    restart_s: float = 0.0


class PoolView(NamedTuple):
    # In the order in which to lend them, and to recall them.
    gpus: tuple[GpuView, ...]
    capacity: Capacity
    # The jobs that have a loan or wait for one, in the order of the queue.
    jobs: tuple[JobView, ...] = ()
    reservations: tuple[Reservation, ...] = ()
    shadow: bool = False
    # What keeps rankers and jobs from starting, if anything does.
    outage: str | None = None
    # The most that can be away at once, and all be back by the recall's deadline.
    returnable: int = sys.maxsize

    @property
    def borrowers(self) -> list[JobView]:
        return [job for job in self.jobs if job.loan]

    @property
    def waiting(self) -> list[JobView]:
        return [job for job in self.jobs if not job.loan]

    def job(self, job_id: str | None) -> JobView | None:
        return next((job for job in self.jobs if job.id == job_id), None)

    def away_by_job(self) -> defaultdict[str | None, list[GpuView]]:
        """The GPUs that are away. Those under None are on hand: no job has them."""
        held = defaultdict(list)
        for gpu in self.at(*AWAY):
            held[gpu.job].append(gpu)
        return held

    def at(self, *states: GpuState) -> list[GpuView]:
        return [gpu for gpu in self.gpus if gpu.state in states]

    def rankers_rps(self, *states: GpuState) -> float:
        return sum([gpu.capacity_rps for gpu in self.gpus if gpu.state in states])


class Snapshot(NamedTuple):
    pool: PoolView
    evidence: TrafficEvidence
    outlook: Outlook
    past: Past = Past()


class Decision(NamedTuple):
    action: Literal["lend", "recall", "hold"]
    # The kind of reason, for programs. `reason` has the figures, for people.
    code: str
    reason: str
    job_id: str | None = None
    # The GPUs that it sets in motion; for `resume`, those that the job is to run on.
    gpus: tuple[str, ...] = ()
    # The overrides that a hold is due to. When they change, the hold is journalled anew.
    cause: str = ""
    # For `on_loan`: the code of what keeps the next job waiting, if one waits.
    refusal: str = ""
