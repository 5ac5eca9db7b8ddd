import socket

import pytest
from aiohttp import web

from tests.loadtest.fake_gateway import FakeGateway


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def gateway():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        gateway = FakeGateway(f"http://127.0.0.1:{listener.getsockname()[1]}")
        app = web.Application()
        app.router.add_post("/v1/recommend", gateway.recommend)
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        await web.SockSite(runner, listener).start()
        yield gateway
        gateway.answering.set()
        await runner.cleanup()


@pytest.fixture
def dead_url():
    """A port of our own on which nothing listens."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound.getsockname()[1]}"
