"""Walks the route tables of the admin API and of an agent with every kind of token."""

import pytest

from gputide.fabric.agent.api import create_app
from gputide.site.tokens import write_tokens
from tests.fabric.route_walk import (
    TOKEN,
    VIEWER_TOKEN,
    WRONG_HEADERS,
    bearer,
    statuses_of_every_route,
)


@pytest.fixture
def walk(world):
    return lambda *given: world.loop.run_until_complete(statuses_of_every_route(*given))


@pytest.fixture
def site_tokens(world):
    world.state.run.mkdir()
    write_tokens(world.state, "the-token-of-the-site", account=None)
    paths = (world.state.site_token, world.state.gateway_token, world.state.ray_token)
    return [path.read_text() for path in paths]


def test_the_admin_api_lets_operators_change_viewers_read_and_nobody_else_in(
    world, admin_app, walk, site_tokens
):
    for headers in [*WRONG_HEADERS, *map(bearer, site_tokens)]:
        refused = walk(admin_app, headers)
        assert set(refused.values()) == {401}
    assert {"GET /metrics", "POST /api/v1/gpus/{gpu}/move"} <= refused.keys()

    viewed = walk(admin_app, bearer(VIEWER_TOKEN))
    assert {route for route, status in viewed.items() if status == 403} == {
        route for route in viewed if not route.startswith("GET ")
    }
    assert viewed["GET /api/v1/telemetry"] == 200
    assert not world.state.uploads.exists()

    assert set(walk(admin_app).values()) == {200, 201, 400, 404, 409}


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
