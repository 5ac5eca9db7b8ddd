"""What the policy is shown, and what it may answer."""

from dataclasses import dataclass
from typing import Literal

from gputide.controller.traffic import Traffic

Use = Literal["serving", "training", "moving", "quarantined"]


@dataclass(frozen=True)
class GpuView:
    uuid: str
    use: Use
    # On the training host for a loan, or on its way there.
    lent: bool = False
    # Zero unless every gateway routes to its ranker.
    capacity_rps: float = 0.0
    # It may serve, but its last trip to the training host failed.
    barred: bool = False


@dataclass(frozen=True)
class JobView:
    id: str
    min_gpus: int
    max_gpus: int


@dataclass(frozen=True)
class LoanView:
    job_id: str
    recalled: bool = False


@dataclass(frozen=True)
class Snapshot:
    # In the order in which to lend them.
    gpus: tuple[GpuView, ...]
    cpu_rps: float
    traffic: Traffic
    # When all gateways last gave evidence, or else when the controller started.
    observed_at_s: float
    loan: LoanView | None = None
    waiting: JobView | None = None


@dataclass(frozen=True)
class Decision:
    action: Literal["lend", "recall", "hold"]
    # The kind of reason, for programs. `reason` has the figures, for people.
    code: str
    reason: str
    job_id: str | None = None
    gpus: tuple[str, ...] = ()
