"""Changes to a zone's or a system's members, by action or by PATCH."""

from collections.abc import Callable
from typing import Any

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from gputide.fabric.simulator.chassis import UnknownDeviceError
from gputide.fabric.simulator.options import SimulatorOptions
from gputide.fabric.simulator.redfish.errors import RequestError, message, parse_body
from gputide.fabric.simulator.redfish.layouts import Layout
from gputide.fabric.simulator.redfish.tasks import Tasks
from gputide.fabric.simulator.switch import Switch

Change = Callable[[set[str]], set[str]]


class _Link(msgspec.Struct):
    uri: str = msgspec.field(name="@odata.id")


class Writes:
    def __init__(self, switch: Switch, layout: Layout, options: SimulatorOptions) -> None:
        self._switch = switch
        self._layout = layout
        self._options = options
        self._tasks = Tasks()
        self._hosts = {name: host for host, name in layout.host_names.items()}
        self._uuids = {uri: uuid for uuid, uri in layout.gpu_members.items()}

    def table(self) -> list[Route]:
        layout = self._layout
        holder = layout.holders_uri + "/{host}"
        action = f"{holder}/Actions/{layout.holder_kind}.{{verb}}{layout.member_kind}"
        return [
            Route(action, self._act, methods=["POST"]),
            Route(holder, self._patch, methods=["PATCH"]),
            *self._tasks.table(),
        ]

    async def _act(self, request: Request) -> Response:
        verb, name = request.path_params["verb"], request.path_params["host"]
        if self._options.nec_quirks:
            raise RequestError(500, "InternalError", "Internal Server Error")
        if self._options.patch_only or verb not in ("Add", "Remove"):
            raise HTTPException(404)
        if name not in self._hosts:
            raise UnknownDeviceError(f"The chassis has no host {name}.")
        body = await parse_body(request, dict[str, Any])
        uuid = self._gpu_at(_links_in([body.get(self._layout.member_kind)])[0])
        etag = body.get(f"{self._layout.holder_kind}ETag")

        def change(owned: set[str]) -> set[str]:
            self._check_etag(self._hosts[name], etag, stale_status=428)
            return owned | {uuid} if verb == "Add" else owned - {uuid}

        return await self._start(request, self._hosts[name], change)

    async def _patch(self, request: Request) -> Response:
        host = self._hosts.get(request.path_params["host"])
        if host is None:
            raise HTTPException(404)
        body = await parse_body(request, dict[str, Any])
        # Intel RSD 2.1 has a zone's members at the top level.
        place = body.get("Links", body if self._layout.holder_kind == "Zone" else None)
        key, own = f"{self._layout.member_kind}s", self._layout.own_members[host]
        members = _links_in(place.get(key) if isinstance(place, dict) else None)
        wanted = {self._gpu_at(uri) for uri in members if uri != own}
        if own not in members:
            status = 406 if self._options.nec_quirks else 400
            text = f"A host keeps itself; add {own} to Links.{key}."
            raise RequestError(status, "PropertyValueIncorrect", text)
        etag = request.headers.get("If-Match")
        if self._options.require_etags and not etag:
            raise RequestError(428, "PreconditionRequired", "A PATCH needs If-Match.")

        def change(_: set[str]) -> set[str]:
            self._check_etag(host, etag, stale_status=412)
            return wanted

        return await self._start(request, host, change)

    async def _start(self, request: Request, host: str, change: Change) -> Response:
        write = self._write(host, change, is_patch=request.method == "PATCH")
        return self._tasks.start(request, write) if self._options.tasks else await write

    async def _write(self, host: str, change: Change, *, is_patch: bool) -> Response:
        outcome = await self._switch.change(host, change)
        if outcome == "done, but say it failed":
            raise RequestError(500, "InternalError", "The switch did not confirm the change.")
        if not is_patch:
            return Response(status_code=204)
        holder = self._layout.holder(host)
        if outcome == "partly done":
            left_out = message("PropertyNotUpdated", "One member was not changed.")
            holder["@Message.ExtendedInfo"] = [left_out]
        return JSONResponse(holder)

    def _check_etag(self, host: str, given: object, stale_status: int) -> None:
        current = self._layout.holder(host).get("@odata.etag")
        if current and given not in (None, "*", current):
            raise RequestError(stale_status, "PreconditionFailed", "The ETag is out of date.")

    def _gpu_at(self, uri: str) -> str:
        if uri not in self._uuids:
            status = 404 if self._options.nec_quirks else 400
            raise RequestError(status, "PropertyValueIncorrect", f"{uri} is not a GPU.")
        return self._uuids[uri]


def _links_in(value: object) -> list[str]:
    try:
        return [link.uri for link in msgspec.convert(value, list[_Link])]
    except msgspec.ValidationError as error:
        raise RequestError(400, "PropertyValueError", f"A link is not valid: {error}.") from error
