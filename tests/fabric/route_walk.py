"""Calls every route that an app has, so that a new one cannot be forgotten."""

import re

import httpx

TOKEN = "the-token"
VIEWER_TOKEN = "a-viewers-token"
WRONG_HEADERS = [
    {},
    {"authorization": "Bearer"},
    {"authorization": TOKEN},
    {"authorization": f"Bearer {TOKEN}x"},
    {"authorization": "Bearer clé".encode()},
]


def client_of(app, headers=None):
    headers = bearer(TOKEN) if headers is None else headers
    transport = httpx.ASGITransport(app)
    return httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1", headers=headers)


def bearer(token):
    return {"authorization": f"Bearer {token}"}


async def statuses_of_every_route(app, headers=None):
    paths = app.openapi()["paths"]
    routes = [(method.upper(), path) for path, methods in paths.items() for method in methods]
    # A logout comes last, so that a cookie is good for all the rest.
    routes.sort(key=lambda route: route == ("DELETE", "/api/v1/session"))
    async with client_of(app, headers) as http:
        return {
            f"{method} {path}": (
                await http.request(method, re.sub(r"{\w+}", "x", path))
            ).status_code
            for method, path in routes
        }
