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
    async with client_of(app, headers) as http:
        return {
            f"{method.upper()} {path}": (
                await http.request(method, re.sub(r"{\w+}", "x", path))
            ).status_code
            for path, methods in app.openapi()["paths"].items()
            for method in methods
        }
