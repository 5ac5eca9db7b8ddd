"""The simulator's Redfish side, which drivers talk to."""

from typing import TypeVar

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from gputide.fabric.simulator import redfish_tree
from gputide.fabric.simulator.chassis import SimulatedChassis
from gputide.fabric.simulator.redfish_errors import BadRequestError
from gputide.fabric.simulator.redfish_tree import ZONES, endpoint_uri
from gputide.fabric.simulator.switch import Switch

Body = TypeVar("Body")


class _Link(msgspec.Struct):
    uri: str = msgspec.field(name="@odata.id")


class _ActionBody(msgspec.Struct, rename="pascal"):
    endpoint: _Link


class _Members(msgspec.Struct, rename="pascal"):
    endpoints: list[_Link]


class _PatchBody(msgspec.Struct, rename="pascal"):
    links: _Members


class RedfishRoutes:
    def __init__(self, chassis: SimulatedChassis, switch: Switch) -> None:
        self._chassis = chassis
        self._switch = switch

    def table(self) -> list[Route]:
        zone = ZONES + "/{host}"
        return [
            Route(f"{zone}/Actions/Zone.AddEndpoint", self._add_endpoint, methods=["POST"]),
            Route(f"{zone}/Actions/Zone.RemoveEndpoint", self._remove_endpoint, methods=["POST"]),
            Route(zone, self._patch_zone, methods=["PATCH"]),
            Route("/redfish{rest:path}", self._get, methods=["GET"]),
        ]

    async def _get(self, request: Request) -> Response:
        expand = request.query_params.get("$expand")
        if expand not in (None, "."):
            raise BadRequestError("QueryParameterUnsupported", "Only $expand=. is supported.")
        resource = redfish_tree.read(self._chassis, request.url.path, expand=bool(expand))
        if resource is None:
            raise HTTPException(404)
        return JSONResponse(resource, headers={"OData-Version": "4.0"})

    async def _add_endpoint(self, request: Request) -> Response:
        body = await _parse(request, _ActionBody)
        await self._switch.add(request.path_params["host"], self._gpu_at(body.endpoint.uri))
        return Response(status_code=204)

    async def _remove_endpoint(self, request: Request) -> Response:
        body = await _parse(request, _ActionBody)
        await self._switch.remove(request.path_params["host"], self._gpu_at(body.endpoint.uri))
        return Response(status_code=204)

    async def _patch_zone(self, request: Request) -> Response:
        host = request.path_params["host"]
        if host not in self._chassis.hosts:
            raise HTTPException(404)
        members = {link.uri for link in (await _parse(request, _PatchBody)).links.endpoints}
        own_endpoint = endpoint_uri(host)
        if own_endpoint not in members:
            raise BadRequestError(
                "PropertyValueIncorrect",
                f"A zone keeps its host; add {own_endpoint} to Links.Endpoints.",
            )
        await self._switch.replace(host, [self._gpu_at(uri) for uri in members - {own_endpoint}])
        return await self._get(request)

    def _gpu_at(self, uri: str) -> str:
        for gpu in self._chassis.gpus:
            if endpoint_uri(gpu.id) == uri:
                return gpu.uuid
        raise BadRequestError("PropertyValueIncorrect", f"{uri} is not the endpoint of a GPU.")


async def _parse(request: Request, kind: type[Body]) -> Body:
    try:
        return msgspec.json.decode(await request.body(), type=kind)
    except msgspec.ValidationError as error:
        raise BadRequestError("PropertyValueError", f"The body is not valid: {error}.") from error
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise BadRequestError("MalformedJSON", f"The body is not JSON: {error}.") from error
