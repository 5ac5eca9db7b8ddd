"""Errors whose message is written for whoever runs the test."""


class LoadTestError(Exception):
    """The test cannot run as asked. A request that fails is counted instead."""
