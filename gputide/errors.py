"""Errors whose message is written for the user: the value, the rule and the way out."""


class GputideError(Exception):
    """An operation or a check failed. The command exits with 1."""


class UsageError(GputideError):
    """Bad usage or input. The command exits with 2."""
