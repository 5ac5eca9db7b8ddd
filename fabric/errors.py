"""Errors of the chassis and of hosts. Their messages are written for the operator."""

from collections.abc import Collection

from gputide.base.errors import FabricError, HostError


class ChassisError(FabricError):
    """The chassis could not be reached, or did not do as asked."""


class HeldError(HostError):
    """Processes still have a GPU open. The message names them."""

    def __init__(self, message: str, pids: Collection[int]) -> None:
        super().__init__(message)
        self.pids = frozenset(pids)


class HeldByJobsError(HostError):
    """Only jobs on other GPUs have this one open. The controller must stop them first."""

    def __init__(self, message: str, leases: Collection[str]) -> None:
        super().__init__(message)
        self.leases = tuple(leases)


class AgentSilentError(HostError):
    """The agent did not answer, so nothing is known of its host."""


class FencedError(HostError):
    """The host obeys another controller."""


class ChassisSettingsError(ChassisError):
    """The `[chassis]` settings are wrong, so trying again cannot help."""


class UnknownNameError(ChassisError):
    """The chassis has no GPU or host of that name."""


class BadReplyError(ChassisError):
    """The chassis answered, but with an error or with something unreadable."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class NotTakenError(ChassisError):
    """A write certainly did not start, for a reason that passes, such as a stale ETag."""


class StaleETagError(NotTakenError):
    """The chassis refused a write for its ETag."""


class InDoubtError(ChassisError):
    """A write may have worked, or may still be running."""


class CutOffError(InDoubtError):
    """The connection broke under a write, which may thus never have arrived."""


class DoubtfulFailureError(InDoubtError):
    """A write has ended, and is said to have failed by a chassis that often says so wrongly."""
