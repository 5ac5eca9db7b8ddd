"""A thin Redfish client: a login session, typed reads, paged collections, and writes."""

import asyncio
import contextlib
from collections.abc import Mapping
from typing import Any, TypeVar

import httpx
import msgspec

from gputide.fabric.drivers.base import ChassisSettings
from gputide.fabric.drivers.connection import Connection, messages_in, retry_after_s
from gputide.fabric.drivers.credentials import chassis_login
from gputide.fabric.drivers.redfish.resources import Holder, Link, Page, ServiceRoot, Task
from gputide.fabric.errors import (
    BadReplyError,
    ChassisError,
    ChassisSettingsError,
    InDoubtError,
    StaleETagError,
)

_SERVICE_ROOT = "/redfish/v1/"
_USUAL_SESSIONS = "/redfish/v1/SessionService/Sessions"
_HEADERS = {"OData-Version": "4.0"}
_JSON_HEADERS = {**_HEADERS, "Content-Type": "application/json"}
# A management controller locks an account after a few wrong passwords in a row.
REFUSAL_STANDS_S = 60
LOGOUT_WITHIN_S = 5

Kind = TypeVar("Kind")

MAX_PAGES = 1000
TASK_DEADLINE_S = 120
TASK_FAILED = ("Exception", "Killed", "Cancelled")


class RedfishClient:
    def __init__(
        self, settings: ChassisSettings, transport: httpx.AsyncBaseTransport | None
    ) -> None:
        if len(settings.url) > 1:
            raise ChassisSettingsError(
                f"The {settings.driver} driver takes one address, but has {len(settings.url)}; "
                "only h3 takes several."
            )
        self.url = settings.url[0].removesuffix("/v1").removesuffix("/redfish")
        login = chassis_login(settings)
        self._connection = Connection(self.url, settings, transport)
        self._session = _Session(self._connection, login) if login else None
        self.can_expand = False
        # How often a resource's read was answered with an error that may pass.
        self.server_errors = 0

    async def service_root(self) -> ServiceRoot:
        """Read this first: it says whether later collections can be read in one request."""
        root = await self.get(_SERVICE_ROOT, ServiceRoot)
        self.can_expand = root.protocol_features_supported.expand_query.no_links
        return root

    async def get(self, uri: str, kind: type[Kind]) -> Kind:
        reply = await self._request("GET", uri, _HEADERS)
        self.server_errors += reply.is_server_error and reply.status_code != 501
        resource = self._convert(reply, self._connection.json(reply), kind)
        if isinstance(resource, Holder):
            resource.etag = reply.headers.get("ETag", resource.etag)
        return resource

    async def get_if_readable(self, link: Link | None, kind: type[Kind]) -> Kind | None:
        """Reads a resource, or returns None: one broken device must not hide the rest."""
        with contextlib.suppress(BadReplyError):
            return await self.get(link.uri, kind) if link else None
        return None

    async def members(self, uri: str, kind: type[Kind], *, strict: bool = False) -> list[Kind]:
        """Every member of a collection, in full. Unless `strict`, a broken one is left out."""
        members = []
        for reply, member in await self._listed(uri):
            try:
                if "Id" in member:  # required of a resource, and absent from a mere link
                    members.append(self._convert(reply, member, kind))
                else:
                    members.append(await self.get(self._convert(reply, member, Link).uri, kind))
            except BadReplyError as error:
                if strict and error.status != 404:
                    raise
        return members

    async def write(self, method: str, uri: str, body: object, etag: str | None = None) -> str:
        """Writes, and returns the reply's messages: all that shows a partly applied PATCH."""
        headers = {**_JSON_HEADERS, "If-Match": etag} if etag else _JSON_HEADERS
        reply = await self._request(method, uri, headers, body)
        if reply.status_code == 202:
            reply = await self._outcome_of_task(reply)
        if reply.status_code in (412, 428):
            raise StaleETagError(self._connection.describe(reply))
        if reply.is_server_error and reply.status_code != 501:
            raise InDoubtError(self._connection.describe(reply))
        if not reply.is_success:
            raise self._connection.refusal(reply)
        return messages_in(reply)

    async def aclose(self) -> None:
        try:
            if self._session:
                await self._session.close()
        finally:
            await self._connection.aclose()

    async def _request(
        self, method: str, uri: str, headers: Mapping[str, str], body: object = None
    ) -> httpx.Response:
        """Sends a request. After a 401 nothing was done, so even a write is sent again."""
        token = None
        for _ in range(2 if self._session else 1):
            if self._session:
                token = await self._session.token(expired=token)
                headers = {**headers, "X-Auth-Token": token}
            if method == "GET":
                reply = await self._connection.read(uri, headers)
            else:
                reply = await self._connection.write(method, uri, headers, body)
            if reply.status_code != 401:
                return reply
        raise ChassisError(
            f"{self._connection.describe(reply)} Set chassis.username (--username) to a user "
            "who may do this, and give the password."
        )

    async def _listed(self, uri: str) -> list[tuple[httpx.Response, dict[str, Any]]]:
        if self.can_expand:
            try:
                return await self._all_pages(f"{uri}?$expand=.")
            except BadReplyError:
                self.can_expand = False  # some advertise it, but not for every collection
        return await self._all_pages(uri)

    async def _all_pages(self, first_uri: str) -> list[tuple[httpx.Response, dict[str, Any]]]:
        members = []
        visited: set[str] = set()
        uri: str | None = first_uri
        while uri:
            if uri in visited or len(visited) == MAX_PAGES:
                raise ChassisError(f"The chassis at {self.url} pages {first_uri} without end.")
            visited.add(uri)
            reply = await self._request("GET", uri, _HEADERS)
            page = self._convert(reply, self._connection.json(reply), Page)
            members += [(reply, member) for member in page.members]
            uri = page.next_uri
        return members

    async def _outcome_of_task(self, reply: httpx.Response) -> httpx.Response:
        """Follows a 202 to the write's own reply. A monitor may answer with the task instead."""
        task = _task_in(reply)
        monitor = reply.headers.get("Location") or task.task_monitor or task.uri
        clock = asyncio.get_running_loop().time
        deadline_s = clock() + TASK_DEADLINE_S
        while task.task_state not in TASK_FAILED:
            if task.task_state == "Completed" or not (reply.status_code == 202 or task.task_state):
                return reply
            wait_s = retry_after_s(reply) or 0.5
            if not monitor or clock() + wait_s > deadline_s:
                raise InDoubtError(f"The chassis at {self.url} did not say that its task ended.")
            await asyncio.sleep(wait_s)
            try:
                reply = await self._request("GET", monitor, _HEADERS)
            except ChassisError as error:
                raise InDoubtError(str(error)) from error
            if reply.status_code in (404, 410):  # cancelled, or ended and forgotten
                raise InDoubtError(self._connection.describe(reply))
            task = _task_in(reply)
        raise ChassisError(f"Its task ended as {task.task_state}. {messages_in(reply)}".strip())

    def _convert(self, reply: httpx.Response, body: object, kind: type[Kind]) -> Kind:
        with contextlib.suppress(msgspec.ValidationError):
            return msgspec.convert(body, kind)
        try:
            return msgspec.convert(_without_blanks(body), kind, strict=False)
        except msgspec.ValidationError as error:
            raise self._connection.unreadable(reply, error) from error


class _Session:
    """A login session: opened when first needed, shared, and renewed once it has expired."""

    def __init__(self, connection: Connection, login: tuple[str, str]) -> None:
        self._connection = connection
        self._login = login
        self._logging_in = asyncio.Lock()
        self._token: str | None = None
        self._uri: str | None = None
        self._refused_until_s = float("-inf")

    async def token(self, expired: str | None = None) -> str:
        """The session's token. Callers who bring the same `expired` one share one new session."""
        async with self._logging_in:
            if self._token is None or self._token == expired:
                self._token = None
                self._token = await self._log_in()
            return self._token

    async def close(self) -> None:
        """Logs out, as a chassis has few sessions. If that fails, this one expires by itself."""
        token, self._token = self._token, None
        if token and self._uri:
            headers = {**_HEADERS, "X-Auth-Token": token}
            with contextlib.suppress(ChassisError, TimeoutError):
                async with asyncio.timeout(LOGOUT_WITHIN_S):
                    await self._connection.read(self._uri, headers, "DELETE")

    async def _log_in(self) -> str:
        user, password = self._login
        clock = asyncio.get_running_loop().time
        if clock() >= self._refused_until_s:
            body = {"UserName": user, "Password": password}
            reply = await self._connection.read(await self._sessions(), _JSON_HEADERS, "POST", body)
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
        reply = await self._connection.read(_SERVICE_ROOT, _HEADERS)
        with contextlib.suppress(msgspec.DecodeError, UnicodeError):
            if link := msgspec.json.decode(reply.content, type=ServiceRoot).links.sessions:
                return link.uri
        return _USUAL_SESSIONS


def _task_in(reply: httpx.Response) -> Task:
    try:
        return msgspec.json.decode(reply.content, type=Task)
    except (msgspec.DecodeError, UnicodeError):
        return Task()


def _without_blanks(value: object) -> object:
    """Drops the `null` and `{}` that services write for what they lack."""
    if isinstance(value, dict):
        return {key: _without_blanks(each) for key, each in value.items() if each not in (None, {})}
    if isinstance(value, list):
        return [_without_blanks(each) for each in value if each not in (None, {})]
    return value
