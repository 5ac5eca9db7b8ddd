"""The kinds of ChassisError that callers tell apart."""

from gputide.fabric.errors import ChassisError


class ChassisSettingsError(ChassisError):
    """The `[chassis]` settings are wrong, so trying again cannot help."""


class UnknownNameError(ChassisError):
    """The chassis has no GPU or host of that name."""
