"""Errors whose message is written for the operator."""

from collections.abc import Collection


class FabricError(Exception):
    """An operation on the chassis or on a host failed."""


class ChassisError(FabricError):
    """The chassis could not be reached, or did not do as asked."""


class HostError(FabricError):
    """A host could not start or end a lease, or could not see or let go of a GPU."""


class HeldError(HostError):
    """Processes still have a GPU open. The message names them."""

    def __init__(self, message: str, pids: Collection[int]) -> None:
        super().__init__(message)
        self.pids = frozenset(pids)


class AgentSilentError(HostError):
    """The agent did not answer, so nothing is known of its host."""


class FencedError(HostError):
    """The host obeys another controller."""
