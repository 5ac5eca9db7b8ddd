"""What the site's devices last reported, as the admin API lists it."""

from datetime import UTC, datetime

from pydantic import BaseModel

from gputide.controller.status import GpuStatus
from gputide.controller.watch import Watch
from gputide.fabric.telemetry.readings import HostReading, PortReading


class HostTelemetry(BaseModel):
    name: str
    # Of its readings and of its GPUs', by its own clock.
    time: datetime | None = None
    telemetry: HostReading | None = None
    problem: str | None = None


class Telemetry(BaseModel):
    simulated: bool
    gpus: list[GpuStatus]
    ports: list[PortReading]
    hosts: list[HostTelemetry]


def host_telemetry(name: str, watch: Watch) -> HostTelemetry:
    """A host that does not answer has no readings, rather than old ones."""
    if not (sight := watch.hosts.get(name)):
        return HostTelemetry(name=name, problem=watch.host_problems.get(name))
    time = datetime.fromtimestamp(sight.status.time, UTC)
    return HostTelemetry(name=name, time=time, telemetry=sight.status.host)
