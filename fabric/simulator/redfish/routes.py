"""The simulator's Redfish side, which drivers talk to."""

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from gputide.fabric.simulator.options import SimulatorOptions
from gputide.fabric.simulator.redfish.documents import ROOT, Resource, fixed, link, resource
from gputide.fabric.simulator.redfish.errors import RequestError
from gputide.fabric.simulator.redfish.layouts import Composition, Zones
from gputide.fabric.simulator.redfish.sessions import SESSIONS, Sessions
from gputide.fabric.simulator.redfish.writes import Writes
from gputide.fabric.simulator.switch import Switch


class RedfishRoutes:
    def __init__(self, switch: Switch, sessions: Sessions, options: SimulatorOptions) -> None:
        kind = Zones if options.protocol == "redfish-zones" else Composition
        self._layout = layout = kind(switch, options)
        self._switch = switch
        self._sessions = sessions
        self._options = options
        self._expands = not (options.page_size or options.nec_quirks)
        self._tree = layout.tree | fixed(self._service_root())
        self._tree["/redfish"] = lambda: {"v1": f"{ROOT}/"}
        self.host_names = layout.host_names

    def table(self) -> list[Route]:
        return [
            *Writes(self._switch, self._layout, self._options).table(),
            *self._sessions.table(),
            Route("/redfish{rest:path}", self._get),
        ]

    def _service_root(self) -> Resource:
        root = resource(ROOT, "ServiceRoot", Id="RootService", Name="Simulated PCIe chassis")
        root |= {"Vendor": "gputide", **self._layout.root_links}
        if not self._options.nec_quirks:
            root["Links"] = {"Sessions": link(SESSIONS)}
        if self._expands:
            root["ProtocolFeaturesSupported"] = {"ExpandQuery": {"NoLinks": True}}
        return root

    async def _get(self, request: Request) -> Response:
        path = request.scope["path"].removesuffix("/")
        if path not in self._tree:
            raise HTTPException(404)
        expand = request.query_params.get("$expand")
        if expand is not None and not (self._expands and expand == "."):
            raise RequestError(
                400, "QueryParameterUnsupported", f"$expand={expand} is not offered."
            )
        found = self._tree[path]()
        if expand and "Members" in found:
            found["Members"] = [self._tree[each["@odata.id"]]() for each in found["Members"]]
        if self._options.page_size and "Members" in found:
            _keep_one_page(found, request.query_params.get("$skip", "0"), self._options.page_size)
        if path == self._layout.listing_uri:
            await self._switch.wait_for_listing()
        headers = {"OData-Version": "4.0"}
        if etag := found.get("@odata.etag"):
            headers["ETag"] = etag
        return JSONResponse(found, headers=headers)


def _keep_one_page(collection: Resource, skip: str, size: int) -> None:
    if not (skip.isdecimal() and len(skip) < 10):
        raise RequestError(400, "QueryParameterValueTypeError", f"$skip={skip} is not a count.")
    members, end = collection["Members"], int(skip) + size
    collection["Members"] = members[int(skip) : end]
    if end < len(members):
        collection["Members@odata.nextLink"] = f"{collection['@odata.id']}?$skip={end}"
