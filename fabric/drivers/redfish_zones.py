"""For callers that have only the simulator's URL, and no `[chassis]` settings."""

from gputide.fabric.drivers.base import ChassisDriver
from gputide.fabric.drivers.catalogue import open_driver
from gputide.fabric.drivers.settings import ChassisSettings


def RedfishZonesDriver(url: str) -> ChassisDriver:  # noqa: N802
    return open_driver(ChassisSettings(url=(url,)))
