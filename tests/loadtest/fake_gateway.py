"""A gateway's `/v1/recommend` that a test can stall or break."""

import asyncio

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
        self.respond = lambda request: web.json_response(REPLY)
        self.answering = asyncio.Event()  # clear it to stall
        self.answering.set()

    async def recommend(self, request):
        self.bodies.append(await request.json())
        self.test_headers.add(request.headers.get("X-Gputide-Test"))
        await self.answering.wait()
        return self.respond(request)
