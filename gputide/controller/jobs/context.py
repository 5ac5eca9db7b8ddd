"""What a loan needs of the site to run its job."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gputide.config.plan import Pool
from gputide.config.policy import PolicySettings
from gputide.controller.jobs.queue import JobQueue
from gputide.controller.jobs.staging import Staging
from gputide.controller.jobs.workspace import Workspaces
from gputide.controller.ports import Ports
from gputide.fabric.telemetry.readings import PortReading


@dataclass(frozen=True)
class JobContext:
    pool: Pool
    ports: Ports
    jobs: JobQueue
    workspaces: Workspaces
    staging: Staging
    policy: PolicySettings
    clock: Callable[[], float]
    # Whether a GPU waits to leave that host.
    has_departures: Callable[[str], bool]
    switch_ports: Callable[[], Sequence[PortReading]]
    poll_s: float = 0.5
