"""A Redfish login session: opened when first needed, shared, renewed once it has expired."""

import asyncio
import contextlib

import httpx
import msgspec

from gputide.fabric.drivers.connection import Connection
from gputide.fabric.drivers.redfish.resources import Link, ServiceRoot
from gputide.fabric.errors import ChassisError

SERVICE_ROOT = "/redfish/v1/"
USUAL_SESSIONS = "/redfish/v1/SessionService/Sessions"
HEADERS = {"OData-Version": "4.0"}
JSON_HEADERS = {**HEADERS, "Content-Type": "application/json"}
# A management controller locks an account after a few wrong passwords in a row.
REFUSAL_STANDS_S = 60
LOGOUT_WITHIN_S = 5


class Session:
    def __init__(self, connection: Connection, login: tuple[str, str]) -> None:
        self._connection = connection
        self._login = login
        self._logging_in = asyncio.Lock()
        self._token: str | None = None
        self._uri: str | None = None
        self._refused_until_s = float("-inf")

    async def token(self, expired: str | None = None) -> str:
        """Many callers may bring the same expired token, and share one new session."""
        async with self._logging_in:
            if self._token is None or self._token == expired:
                self._token = None
                self._token = await self._log_in()
            return self._token

    async def close(self) -> None:
        """A chassis has few sessions. If it cannot be told, this one expires by itself."""
        token, self._token = self._token, None
        if token and self._uri:
            headers = {**HEADERS, "X-Auth-Token": token}
            with contextlib.suppress(ChassisError, TimeoutError):
                async with asyncio.timeout(LOGOUT_WITHIN_S):
                    await self._connection.read(self._uri, headers, "DELETE")

    async def _log_in(self) -> str:
        user, password = self._login
        clock = asyncio.get_running_loop().time
        if clock() >= self._refused_until_s:
            body = {"UserName": user, "Password": password}
            reply = await self._connection.read(await self._sessions(), JSON_HEADERS, "POST", body)
            if reply.status_code not in (400, 401, 403):
                return self._accept(reply)
            self._refused_until_s = clock() + REFUSAL_STANDS_S
        raise ChassisError(
            f"The chassis at {self._connection.url} refused the login of {user}; check "
            "chassis.username and its password."
        )

    def _accept(self, reply: httpx.Response) -> str:
        token: str = reply.headers.get("X-Auth-Token", "")
        if not (reply.is_success and token and token.isascii()):
            # Not the reply's own words, as they may quote the request.
            raise ChassisError(
                f"The chassis at {self._connection.url} answered a login with "
                f"{reply.status_code} and no token; check that it has a session to spare, or "
                "unset chassis.username if it needs no login."
            )
        self._uri = reply.headers.get("Location")
        with contextlib.suppress(msgspec.DecodeError, UnicodeError):
            self._uri = self._uri or msgspec.json.decode(reply.content, type=Link).uri
        return token

    async def _sessions(self) -> str:
        reply = await self._connection.read(SERVICE_ROOT, HEADERS)
        with contextlib.suppress(msgspec.DecodeError, UnicodeError):
            if link := msgspec.json.decode(reply.content, type=ServiceRoot).links.sessions:
                return link.uri
        return USUAL_SESSIONS
