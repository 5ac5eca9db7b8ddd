"""Errors whose message is written for the operator."""


class FabricError(Exception):
    """An operation on the chassis or on a host failed."""


class ChassisError(FabricError):
    """The chassis could not be reached, or did not do as asked."""


class HostError(FabricError):
    """A host could not start or end a lease, or could not see or let go of a GPU."""
