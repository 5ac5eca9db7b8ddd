"""The real admin app on a world of fakes, behind a real port for a browser."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

from gputide.admin import app
from gputide.admin.status import StatusReporter
from gputide.controller.journal.database import open_database
from gputide.insight.report.settings import ReportSettings
from gputide.insight.telemetry.recorder import Recorder
from tests.controller.fixtures import plan_of
from tests.controller.world import World
from tests.fabric.route_walk import TOKEN, VIEWER_TOKEN


class ServedWorld:
    """The world has a thread of its own, and its time passes only when `do` makes it."""

    def __init__(self, folder, *settings, simulated=True, **options):
        """Unless it is `simulated`, the site is told that its fakes are real hardware."""
        self.silent = False
        self._thread = ThreadPoolExecutor(1)
        self._world = self._thread.submit(World, folder, *settings, **options).result()
        self._wire = httpx.ASGITransport(self.do(lambda world: _start(world, simulated)))
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.served = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def do(self, act):
        return self._thread.submit(act, self._world).result()

    def answer(self, request):
        async def ask():
            reply = await self._wire.handle_async_request(request)
            await reply.aread()
            return reply

        return self.do(lambda world: world.loop.run_until_complete(ask()))

    def close(self):
        self._server.shutdown()
        self._server.server_close()
        self.do(World.close)
        self._thread.shutdown()


def _start(world, simulated):
    world.database.close()
    world.database = open_database(world.state.journal)  # The report reads the file.
    world.database.execute("PRAGMA synchronous = OFF")
    ReportSettings.of(world.config, simulated=simulated).write(world.state)
    world.start_controller()
    world.recorder = Recorder(world.controller, world.state, simulated=simulated)
    world.loop.create_task(world.recorder.run())
    world.run_until(world.all_serve)
    plan = plan_of(world, simulated=simulated)
    reporter = StatusReporter(plan, world.controller, world.recorder)
    return app.create_app(
        world.controller, reporter, world.recorder, world.state, TOKEN, VIEWER_TOKEN
    )


class _Handler(BaseHTTPRequestHandler):
    def relay(self):
        served = self.server.served
        if served.silent:
            return
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        url, headers = served.url + self.path, self.headers.items()
        reply = served.answer(httpx.Request(self.command, url, headers=headers, content=body))
        self.send_response(reply.status_code)
        for name, value in reply.headers.multi_items():
            self.send_header(name, value)
        with contextlib.suppress(ConnectionError):  # The browser has moved on.
            self.end_headers()
            self.wfile.write(reply.content)

    do_GET = do_POST = do_DELETE = relay  # noqa: N815

    def log_message(self, *_):
        pass
