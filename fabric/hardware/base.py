"""What the agent needs from its host's hardware."""

from typing import Protocol

from gputide.fabric.telemetry.readings import GpuReading


class Hardware(Protocol):
    """One host's GPUs, named by UUID. Calls block, and every failure is a HostError."""

    def visible_gpus(self) -> list[str]:
        """The GPUs that this host sees now."""

    def admit(self, uuid: str) -> None:
        """Call once the chassis has attached the GPU. Returns when it is fit for a lease.

        Also takes back a GPU that was released but never detached. Safe to repeat, and quick if
        there is nothing to do. It fails within 50 s.
        """

    def claim(self, uuid: str) -> None:
        """Call before a lease starts on the GPU. Fails if the host does not see it."""

    def release(self, uuid: str) -> None:
        """Call after the GPU's lease has ended, and detach only if this returns.

        Raises HeldError if a process still has the GPU. Safe to repeat, also when the GPU is
        already gone. It fails within 50 s.
        """

    def readings(self) -> list[GpuReading]:
        """Telemetry for each GPU that has any."""
