"""A thin Redfish client: typed reads, paged collections, and writes that are sent once."""

from collections.abc import Mapping
from typing import Any, TypeVar

import httpx
import msgspec

from gputide.fabric.drivers.redfish_resources import ErrorReply, Link, Page, ServiceRoot
from gputide.fabric.errors import ChassisError

Resource = TypeVar("Resource")

SERVICE_ROOT = "/redfish/v1/"
# A real chassis has been seen to take 9 s to list itself and 18 s to attach a GPU.
TIMEOUT = httpx.Timeout(60, connect=5)
# Drop idle connections before the server does, so that no write goes down one that is closing.
LIMITS = httpx.Limits(keepalive_expiry=2)


class RedfishClient:
    def __init__(self, url: str, transport: httpx.AsyncBaseTransport | None = None) -> None:
        self.url = url
        self._origin = _parse_url(url)
        self._can_expand = False
        self._http = httpx.AsyncClient(
            transport=transport,
            timeout=TIMEOUT,
            limits=LIMITS,
            trust_env=False,
            headers={"Accept": "application/json", "OData-Version": "4.0"},
        )

    async def service_root(self) -> ServiceRoot:
        """Read this first: it says whether later collections can be read in one request."""
        root = await self.get(SERVICE_ROOT, ServiceRoot)
        self._can_expand = root.protocol_features_supported.expand_query.no_links
        return root

    async def get(self, uri: str, kind: type[Resource]) -> Resource:
        reply = await self._send("GET", uri)
        try:
            body = msgspec.json.decode(reply.content)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise self._not_redfish(uri, error) from error
        return self._convert(uri, body, kind)

    async def members(self, uri: str, kind: type[Resource]) -> list[Resource]:
        """Every member of a collection, in full."""
        members = []
        for member in await self._all_pages(f"{uri}?$expand=." if self._can_expand else uri):
            if "Id" in member:  # required of a resource, and absent from a mere link
                members.append(self._convert(uri, member, kind))
            else:
                members.append(await self.get(self._convert(uri, member, Link).uri, kind))
        return members

    async def post(self, uri: str, body: Mapping[str, object]) -> None:
        await self._send("POST", uri, body)

    async def patch(self, uri: str, body: Mapping[str, object]) -> None:
        await self._send("PATCH", uri, body)

    async def aclose(self) -> None:
        await self._http.aclose()

    async def _all_pages(self, first_uri: str) -> list[dict[str, Any]]:
        members = []
        visited = set()
        uri: str | None = first_uri
        while uri:
            if uri in visited:
                raise ChassisError(f"The chassis at {self.url} pages {first_uri} in a circle.")
            visited.add(uri)
            page = await self.get(uri, Page)
            members += page.members
            uri = page.next_uri
        return members

    async def _send(
        self, method: str, uri: str, body: Mapping[str, object] | None = None
    ) -> httpx.Response:
        try:
            # Only a link's path is used, so a reply cannot send us to another address.
            url = self._origin.copy_with(raw_path=httpx.URL(uri).raw_path)
            reply = await self._http.request(method, url, json=body)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise ChassisError(
                f"The chassis at {self.url} did not answer {method} {uri} "
                f"({str(error) or type(error).__name__}); check its address and that it is up."
            ) from error
        if not reply.is_success:
            raise ChassisError(
                f"The chassis at {self.url} answered {method} {uri} "
                f"with {reply.status_code}: {_error_text(reply)}"
            )
        return reply

    def _convert(self, uri: str, body: object, kind: type[Resource]) -> Resource:
        try:
            return msgspec.convert(body, kind)
        except msgspec.ValidationError as error:
            raise self._not_redfish(uri, error) from error

    def _not_redfish(self, uri: str, error: Exception) -> ChassisError:
        return ChassisError(f"The reply from {self.url} to GET {uri} is not Redfish: {error}.")


def _parse_url(text: str) -> httpx.URL:
    advice = f"The chassis URL {text!r} is not valid; write it as http://HOST:PORT or https://HOST."
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL as error:
        raise ChassisError(advice) from error
    if url.scheme not in ("http", "https") or not url.host or not 0 <= (url.port or 0) <= 65535:
        raise ChassisError(advice)
    return url


def _error_text(reply: httpx.Response) -> str:
    try:
        error = msgspec.json.decode(reply.content, type=ErrorReply).error
    except (msgspec.DecodeError, UnicodeError):
        return reply.text[:200] or reply.reason_phrase
    texts = [error.message, *(detail.message or detail.message_id for detail in error.details)]
    return " ".join(dict.fromkeys(filter(None, texts))) or reply.reason_phrase
