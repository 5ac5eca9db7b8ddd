"""The wire between a driver and the simulator, on which a test can watch and meddle."""

import httpx

from gputide.fabric.simulator.app import create_app

URL = "http://127.0.0.1"  # never dialled: the wire hands each request straight to the app


class ChassisWire(httpx.AsyncBaseTransport):
    """`edit(path, body)` changes a GET's reply in place; `on_write(deliver)` answers a write."""

    def __init__(self, chassis, *, move_s=0, edit=None, on_write=None):
        self.reads = []
        self.writes = []
        self.edit = edit or (lambda path, body: None)
        self._on_write = on_write or (lambda deliver: deliver())
        self._simulator = httpx.ASGITransport(create_app(chassis, move_s))

    async def handle_async_request(self, request):
        if request.method != "GET":
            self.writes.append(request.method)
            return await self._on_write(lambda: self._simulator.handle_async_request(request))
        self.reads.append(request.url.raw_path.decode())
        reply = await self._simulator.handle_async_request(request)
        await reply.aread()
        body = reply.json()
        self.edit(self.reads[-1], body)
        return httpx.Response(reply.status_code, json=body)


def plain_service(path, body):
    """A service with no $expand and no actions, which lists each collection in two pages."""
    body.pop("ProtocolFeaturesSupported", None)
    body.pop("Actions", None)
    if "Members" not in body:
        return
    if path.endswith("?page=2"):
        del body["Members"][:1]
    else:
        del body["Members"][1:]
        body["Members@odata.nextLink"] = f"{path}?page=2"
