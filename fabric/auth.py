"""The bearer-token check of the FastAPI services."""

import hmac

from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send


class RequireToken:
    """Middleware, as FastAPI would read and parse a stranger's whole body before a dependency."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._token = token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        allowed = scope["type"] == "lifespan" or bears(HTTPConnection(scope), self._token)
        await (self._app if allowed else unauthorized())(scope, receive, send)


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
