"""Walks the route tables of the admin API and of an agent with every kind of token."""

import pytest

from gputide.admin.console.pages import STATIC
from gputide.config.credentials import write_tokens
from gputide.fabric.agent.api import create_app
from tests.fabric.route_walk import (
    TOKEN,
    VIEWER_TOKEN,
    WRONG_HEADERS,
    bearer,
    statuses_of_every_route,
)

# A checkpoint may hold shoppers' data.
RUN_FOLDER = {"GET /api/v1/jobs/{job_id}/files", "GET /api/v1/jobs/{job_id}/file"}


@pytest.fixture
def walk(world):
    return lambda *given: world.loop.run_until_complete(statuses_of_every_route(*given))


@pytest.fixture
def site_tokens(world):
    world.state.run.mkdir()
    write_tokens(world.state, "the-token-of-the-site", account=None)
    paths = (world.state.site_token, world.state.gateway_token, world.state.ray_token)
    return [path.read_text() for path in paths]


@pytest.fixture
def log_in(call):
    """Returns the session's cookie, and its CSRF token, as headers."""

    def as_headers(token):
        reply = call("POST", "/api/v1/session", headers=bearer(token))
        cookie = reply.headers["set-cookie"].partition(";")[0]
        return {"cookie": cookie}, {"x-gputide-csrf": reply.json()["csrf_token"]}

    return as_headers


def with_status(walked, wanted):
    return {route for route, status in walked.items() if status == wanted}


def changes(walked):
    """Logging in and out changes nothing on the site."""
    return {r for r in walked if not r.startswith("GET ") and not r.endswith("/api/v1/session")}


def test_the_admin_api_lets_operators_change_viewers_read_and_nobody_else_in(
    world, admin_app, walk, site_tokens, log_in
):
    cookie, csrf = log_in(TOKEN)
    altered = {"cookie": cookie["cookie"] + "x"} | csrf
    for headers in [*WRONG_HEADERS, *map(bearer, site_tokens), altered]:
        refused = walk(admin_app, headers)
        not_refused = {route: status for route, status in refused.items() if status != 401}
        assert not_refused == {"GET /": 303, "GET /login": 200}
    assert {"GET /metrics", "POST /api/v1/gpus/{gpu}/move", "GET /static/{name}"} <= refused.keys()

    viewed = walk(admin_app, bearer(VIEWER_TOKEN))
    assert with_status(viewed, 403) == changes(viewed) | RUN_FOLDER
    assert viewed["GET /api/v1/telemetry"] == 200
    assert not world.state.uploads.exists()

    assert set(walk(admin_app).values()) == {200, 201, 204, 400, 404, 409}


def test_a_cookie_changes_nothing_unless_it_is_an_operators_with_its_own_csrf_token(
    admin_app, walk, call, log_in
):
    (viewer, viewers_csrf), (_, anothers_csrf) = log_in(VIEWER_TOKEN), log_in(TOKEN)
    for headers in [viewer | viewers_csrf, log_in(TOKEN)[0], log_in(TOKEN)[0] | anothers_csrf]:
        walked = walk(admin_app, headers)
        assert with_status(walked, 403) - RUN_FOLDER == changes(walked)

    cookie, csrf = log_in(TOKEN)
    headers = cookie | csrf | {"authorization": ""}
    assert call("POST", "/api/v1/overrides", json={"kind": "freeze"}, headers=headers).is_success


def test_a_server_on_another_port_that_is_sent_the_cookie_reads_only_pages(admin_app, walk, log_in):
    (_, anothers_csrf), (viewer, viewers_csrf) = log_in(TOKEN), log_in(VIEWER_TOKEN)
    for headers in [log_in(TOKEN)[0], log_in(TOKEN)[0] | anothers_csrf]:
        walked = walk(admin_app, headers)
        opened = walked.keys() - with_status(walked, 401) - with_status(walked, 403)
        pages = {"GET /", "GET /login", "GET /static/{name}", "GET /api/v1/report.html"}
        assert opened == {*pages, "GET /api/v1/session", "DELETE /api/v1/session"}

    assert with_status(walk(admin_app, viewer | viewers_csrf), 401) == {"POST /api/v1/session"}


def test_only_the_login_pages_own_files_are_public(call):
    names = [path.relative_to(STATIC).as_posix() for path in STATIC.rglob("*.*")]
    names += ["public/%2e%2e/main.js", "public/"]
    stranger = {"authorization": ""}
    public = {n for n in names if call("GET", f"/static/{n}", headers=stranger).status_code != 401}
    assert public == {"public/base.css", "public/csrf.js", "public/icon.svg", "public/login.js"}


def test_an_agent_takes_the_sites_token_and_none_that_a_job_could_read(world, walk, site_tokens):
    own, *lesser = site_tokens
    app = create_app(world.hosts["host-1"].services, own)
    for headers in [*WRONG_HEADERS, *map(bearer, [*lesser, TOKEN, VIEWER_TOKEN])]:
        refused = walk(app, headers)
        assert set(refused.values()) == {401}
    assert {"GET /host", "POST /ray/leave", "PUT /leases/{name}/job"} <= refused.keys()

    rival = walk(app, bearer(own) | {"x-gputide-controller": "elsewhere:/state"})
    assert {route for route, status in rival.items() if status == 423} == {
        route for route in rival if not route.startswith("GET ")
    }
    assert rival["GET /host"] == 200
