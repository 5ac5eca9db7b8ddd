"""What the agent needs from its host's hardware."""

from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True)
class GpuReading:
    """A value is None where the device cannot say."""

    uuid: str
    utilization: float | None  # from 0 to 1
    memory_used_bytes: int | None
    memory_total_bytes: int | None
    power_w: float | None
    temperature_c: float | None


class Hardware(Protocol):
    """One host's GPUs, named by UUID. Calls block, and every failure is a HostError."""

    def visible_gpus(self) -> list[str]:
        """The GPUs that this host sees now."""

    def claim(self, uuid: str) -> None:
        """Call before a lease starts on the GPU. Fails if the host does not see it."""

    def release(self, uuid: str) -> None:
        """Call after the GPU's lease has ended, and detach only if this returns.

        Fails, naming the holders, if a process still has the GPU. Safe to repeat, also when the
        GPU is already gone.
        """

    def readings(self) -> list[GpuReading]:
        """Telemetry for each GPU that has any."""
