"""A gateway's lists, which a test can stall or break."""

import asyncio
import contextlib
import socket

from aiohttp import web

REPLY = {
    "request_id": "r1",
    "items": [{"item_id": "mug", "score": 2.5}, {"item_id": "tea", "score": 1}],
    "model_version": "v1",
    "source": "gpu",
    "degraded": False,
}


class FakeGateway:
    def __init__(self, url):
        self.url = url
        self.bodies = []
        self.test_headers = set()
        self.authorizations = set()
        self.respond = lambda request: web.json_response(REPLY)
        self.answering = asyncio.Event()  # clear it to stall
        self.answering.set()

    async def recommend(self, request):
        self.bodies.append(await request.json())
        self.test_headers.add(request.headers.get("X-Gputide-Test"))
        self.authorizations.add(request.headers.get("Authorization"))
        await self.answering.wait()
        return self.respond(request)


@contextlib.asynccontextmanager
async def serving(tls=None):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        gateway = FakeGateway(f"http{'s' if tls else ''}://127.0.0.1:{listener.getsockname()[1]}")
        app = web.Application()
        app.router.add_post("/v1/{route}", gateway.recommend)
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        await web.SockSite(runner, listener, ssl_context=tls).start()
        try:
            yield gateway
        finally:
            gateway.answering.set()
            await runner.cleanup()
