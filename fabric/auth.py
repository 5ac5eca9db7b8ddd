"""The bearer-token check of the FastAPI services."""

import hmac

from starlette.requests import HTTPConnection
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
        if bears(HTTPConnection(scope), self._token):
            return None
        if not bears(HTTPConnection(scope), self._viewer_token or ""):
            return unauthorized()
        if scope.get("method") in ("GET", "HEAD"):
            return None
        return forbidden("a viewer's token may only read; use the operator's")


def bears(request: HTTPConnection, token: str) -> bool:
    given = dict(request.scope["headers"]).get(b"authorization", b"")
    return bool(token) and hmac.compare_digest(given, f"Bearer {token}".encode())


def unauthorized() -> Response:
    message = "the token is missing or wrong; send it as 'Authorization: Bearer TOKEN'"
    return _error(401, "unauthorized", message, {"WWW-Authenticate": "Bearer"})


def forbidden(message: str) -> Response:
    return _error(403, "forbidden", message)


def _error(status: int, code: str, message: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"error": {"code": code, "message": message}}, status, headers)
