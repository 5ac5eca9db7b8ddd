"""The bearer-token check of the FastAPI services."""

import hmac

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

_REFUSAL = {
    "code": "unauthorized",
    "message": "the token is missing or wrong; send it as 'Authorization: Bearer TOKEN'",
}


class RequireToken:
    """Middleware, as FastAPI would read and parse a stranger's whole body before a dependency."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._expected = f"Bearer {token}".encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        given = dict(scope.get("headers", ())).get(b"authorization", b"")
        if scope["type"] == "lifespan" or hmac.compare_digest(given, self._expected):
            await self._app(scope, receive, send)
        else:
            refusal = JSONResponse({"error": _REFUSAL}, 401, {"WWW-Authenticate": "Bearer"})
            await refusal(scope, receive, send)
