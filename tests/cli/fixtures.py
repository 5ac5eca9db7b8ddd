"""Runs commands in the test's own process."""

import signal

import httpx
import pytest
from typer.testing import CliRunner

from gputide.api.client import AdminClient
from gputide.cli import app


@pytest.fixture
def state_dir(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def gputide(state_dir):
    """Runs a command on an empty state folder, and undoes the signal handlers that it installs."""

    def run(*arguments):
        env = {"GPUTIDE_STATE_DIR": str(state_dir), "GPUTIDE_TOKEN": None}
        return CliRunner().invoke(app, list(map(str, arguments)), env=env, catch_exceptions=False)

    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    before = {number: signal.getsignal(number) for number in numbers}
    yield run
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.fixture
def remote(gputide, call, monkeypatch):
    """Runs a command against the admin API of `world`, as from another machine."""

    def to_the_site(request):
        headers = {"content-type": "application/json"}
        reply = call(request.method, request.url, content=request.read(), headers=headers)
        return httpx.Response(reply.status_code, content=reply.content, headers=reply.headers)

    http = httpx.Client(transport=httpx.MockTransport(to_the_site), base_url="http://127.0.0.1")
    monkeypatch.setattr(AdminClient, "find", lambda *_: AdminClient(http))
    return gputide
