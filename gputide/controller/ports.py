"""All that the controller asks of the world: the fabric, the hosts' devices and the runtime.

On bare hosts, `AgentClient` implements `HostDevices` and `HostRuntime`, and `RankerScaler`
implements `Rankers`. Every call is safe to repeat.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from gputide.fabric.agent.messages import (
    HostStatus,
    JobRequest,
    LeaseRequest,
    LeaseStatus,
    LeaseUsage,
)
from gputide.fabric.drivers.base import ChassisDriver
from gputide.fabric.staging.copies import StagingReport, Wanted


class HostDevices(Protocol):
    """One host's GPUs. A call that fails raises HostError."""

    async def claim(self) -> None:
        """Makes the host obey this controller. Raises FencedError if it obeys another."""

    async def status(self) -> HostStatus:
        """The GPUs that it sees, and their readings."""

    async def admit(self, gpu: str) -> None:
        """Returns once the host can use the GPU."""

    async def release(self, gpu: str) -> None:
        """Returns once no process holds the GPU, so that it may be detached.

        Raises HeldByJobsError if jobs on other GPUs must stop first.
        """


class HostRuntime(Protocol):
    """One host's leases, in which rankers and jobs run. A call that fails raises HostError."""

    async def leases(self) -> dict[str, LeaseStatus]: ...

    async def start_lease(self, name: str, request: LeaseRequest) -> None: ...

    async def end_lease(self, name: str) -> None: ...

    async def mark_warm(self, name: str) -> None:
        """Gives a lease whose ranker has started its normal share of the CPU."""

    async def stage(self, wanted: Wanted) -> StagingReport:
        """Brings the host's copies of jobs' data in line with `wanted`."""

    async def start_job(self, name: str, job: JobRequest) -> None: ...

    async def ask_job_to_stop(self, name: str) -> None: ...

    async def usage(self, name: str) -> LeaseUsage: ...


class Rankers(Protocol):
    """Starts and stops the ranker in a GPU's serving lease."""

    async def scale(self, gpu: str, replicas: int) -> None:
        """Raises RayDownError if it cannot be asked."""

    async def is_up(self) -> bool: ...


@dataclass(frozen=True)
class Runtime:
    hosts: Mapping[str, HostRuntime]
    rankers: Rankers
    # How many rankers may start at once.
    parallel_starts: int


@dataclass(frozen=True)
class Ports:
    fabric: ChassisDriver
    devices: Mapping[str, HostDevices]
    runtime: Runtime
