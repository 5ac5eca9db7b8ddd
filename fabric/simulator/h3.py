"""The simulated chassis as H3's `/h3api/v1`, behind one management address or several."""

import math

import msgspec
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from gputide.fabric.errors import ChassisError
from gputide.fabric.simulator.chassis import SimulatedGpu
from gputide.fabric.simulator.switch import Switch

# The real value has not been published.
UNASSIGNED = "N/A"


class _Allocation(msgspec.Struct):
    gep: str
    dev_gid: str
    port_gid: str | None = None


class H3Routes:
    """Each address has an equal share of the GPUs, numbered alike, and a port for every host."""

    def __init__(self, switch: Switch, tcp_ports: tuple[int, ...]) -> None:
        self._switch = switch
        self._tcp_ports = tcp_ports
        self._numbers = {host: 16 * n for n, host in enumerate(switch.chassis.hosts)}
        self.host_names = {host: f"port-{number}" for host, number in self._numbers.items()}

    def table(self) -> list[Route]:
        return [
            Route("/h3api/v1/resources", self._resources),
            Route("/h3api/v1/allocation", self._allocate, methods=["POST", "DELETE"]),
        ]

    async def _resources(self, request: Request) -> Response:
        gpus = [
            {
                "dev_type": "GPU",
                "Dev_GID": gid,
                "Host_Port#": str(self._numbers[gpu.host]) if gpu.host else UNASSIGNED,
                "OB_GPU_GUID": gpu.uuid,
            }
            for gid, gpu in self._gpus_behind(request).items()
        ]
        ports = [{"Port#": str(n), "Port_GID": _port_gid(n)} for n in self._numbers.values()]
        await self._switch.wait_for_listing()
        return JSONResponse([*gpus, *ports])

    async def _allocate(self, request: Request) -> Response:
        attaching = request.method == "POST"

        def reply(result: bool, remark: str, status: int = 200) -> Response:
            action = "assign" if attaching else "unassign"
            return JSONResponse({"action": action, "result": [result], "remark": remark}, status)

        try:
            asked = msgspec.json.decode(await request.body(), type=_Allocation)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            return reply(False, f"The body is not valid: {error}.", 400)
        gpu = self._gpus_behind(request).get(asked.dev_gid)
        hosts = {_port_gid(number): host for host, number in self._numbers.items()}
        if gpu is None or (attaching and asked.port_gid not in hosts):
            return reply(False, "There is no such device or port.", 404)
        host = hosts[asked.port_gid or ""] if attaching else gpu.host
        if host is None:
            return reply(True, "done")
        try:
            outcome = await self._switch.change(
                host, lambda owned: owned | {gpu.uuid} if attaching else owned - {gpu.uuid}
            )
        except ChassisError as error:
            return reply(False, str(error))
        return reply(outcome != "done, but say it failed", "done")

    def _gpus_behind(self, request: Request) -> dict[str, SimulatedGpu]:
        gpus = self._switch.chassis.gpus
        if len(self._tcp_ports) > 1:
            each = math.ceil(len(gpus) / len(self._tcp_ports))
            first = each * self._tcp_ports.index(request.scope["server"][1])
            gpus = gpus[first : first + each]
        return {f"00{0x13 + n:02x}00": gpu for n, gpu in enumerate(gpus)}


def _port_gid(number: int) -> str:
    return f"{number:02X}h"
