"""What a loan works with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gputide.controller.jobs import JobQueue
from gputide.controller.staging import Staging
from gputide.controller.workspace import Workspaces
from gputide.fabric.agent.client import AgentClient
from gputide.fabric.telemetry.readings import PortReading
from gputide.lending.settings import PolicySettings

LEASE = "train"
# A host that is busy training may miss a call or two, which must not cost the job its work.
AGENT_SILENCE_S = 20


@dataclass(frozen=True)
class TrainingHost:
    name: str
    agent: AgentClient
    jobs: JobQueue
    workspaces: Workspaces
    staging: Staging
    policy: PolicySettings
    clock: Callable[[], float]
    has_departures: Callable[[], bool]
    ports: Callable[[], Sequence[PortReading]]
    poll_s: float = 0.5
