"""The kinds of ChassisError that callers tell apart."""

from gputide.fabric.errors import ChassisError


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


class InDoubtError(ChassisError):
    """A write may have worked, or may still be running."""


class CutOffError(InDoubtError):
    """The connection broke under a write, which may thus never have arrived."""
