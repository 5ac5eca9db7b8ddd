"""The simulated chassis as an HTTP service."""

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware

from gputide.fabric.errors import ChassisError
from gputide.fabric.simulator.chassis import SimulatedChassis
from gputide.fabric.simulator.delays import Delays
from gputide.fabric.simulator.faults import FaultyNetwork, Luck
from gputide.fabric.simulator.h3 import H3Routes
from gputide.fabric.simulator.options import SimulatorOptions
from gputide.fabric.simulator.redfish.errors import error_reply, nec_error_reply
from gputide.fabric.simulator.redfish.routes import RedfishRoutes
from gputide.fabric.simulator.redfish.sessions import RequireLogin, Sessions
from gputide.fabric.simulator.sim_routes import SimRoutes
from gputide.fabric.simulator.switch import Switch


def create_app(
    chassis: SimulatedChassis, move_s: float, options: SimulatorOptions | None = None
) -> Starlette:
    """`move_s` is how long a detach and an attach take together, unless the delays are measured."""
    options = options or SimulatorOptions()
    luck = Luck(options.faults, options.seed)
    delays = Delays.measured(luck.dice) if options.measured_delays else Delays.fixed(move_s)
    switch = Switch(chassis, delays, luck)
    sessions = Sessions(options.login)
    side = (
        H3Routes(switch, options.h3_ports)
        if options.protocol == "h3"
        else RedfishRoutes(switch, sessions, options)
    )
    middleware = [Middleware(FaultyNetwork, luck)]
    if options.login:
        middleware.append(Middleware(RequireLogin, sessions))
    on_error = nec_error_reply if options.nec_quirks else error_reply
    return Starlette(
        routes=[*side.table(), *SimRoutes(switch, luck, side.host_names).table()],
        middleware=middleware,
        exception_handlers={ChassisError: on_error, HTTPException: on_error},
    )
