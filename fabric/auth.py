"""The bearer-token check of the FastAPI services."""

import hmac

from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send


class RequireToken:
    """Middleware, as FastAPI would read and parse a stranger's whole body before a dependency.

    It goes by the method, so that no new route can be left open by an oversight: `token` may do
    everything, and `viewer_token` may only read.
    """

    def __init__(self, app: ASGIApp, token: str, viewer_token: str | None = None) -> None:
        self._app = app
        self._token = token
        self._viewer_token = viewer_token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None if scope["type"] == "lifespan" else self._refusal(scope)
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> Response | None:
        given = dict(scope["headers"]).get(b"authorization", b"")
        if _is(given, self._token):
            return None
        if not _is(given, self._viewer_token):
            message = "the token is missing or wrong; send it as 'Authorization: Bearer TOKEN'"
            return _error(401, "unauthorized", message, {"WWW-Authenticate": "Bearer"})
        if scope.get("method") in ("GET", "HEAD"):
            return None
        return _error(403, "forbidden", "a viewer's token may only read; use the operator's")


def _is(header: bytes, token: str | None) -> bool:
    return bool(token) and hmac.compare_digest(header, f"Bearer {token}".encode())


def _error(status: int, code: str, message: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"error": {"code": code, "message": message}}, status, headers)
