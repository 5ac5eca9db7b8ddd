"""The simulated chassis as an HTTP service."""

from starlette.applications import Starlette
from starlette.exceptions import HTTPException

from gputide.fabric.errors import ChassisError
from gputide.fabric.simulator.chassis import SimulatedChassis
from gputide.fabric.simulator.redfish_errors import error_reply
from gputide.fabric.simulator.redfish_routes import RedfishRoutes
from gputide.fabric.simulator.sim_routes import sim_routes
from gputide.fabric.simulator.switch import Switch


def create_app(chassis: SimulatedChassis, move_s: float) -> Starlette:
    """`move_s` is how long a detach and an attach take together."""
    return Starlette(
        routes=[*RedfishRoutes(chassis, Switch(chassis, move_s)).table(), *sim_routes(chassis)],
        exception_handlers={ChassisError: error_reply, HTTPException: error_reply},
    )
