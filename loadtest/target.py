"""What is under load: where requests go, how they are written and how replies are read."""

import ssl
from base64 import b64encode
from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple
from urllib.parse import quote, unquote, urlsplit

import msgspec

from gputide.loadtest.connections import Connections, Failure, Tag
from gputide.loadtest.errors import LoadTestError

RECOMMEND = "/v1/recommend"


class Request(NamedTuple):
    path: str
    body: Mapping[str, object] | bytes


# Bytes are JSON already. Without a path of its own, a body goes to the target's.
Body = Request | Mapping[str, object] | bytes


class Reply(msgspec.Struct, frozen=True, gc=False):
    source: str
    model_version: str = ""
    degraded: bool = False


class _Item(msgspec.Struct, frozen=True, gc=False):
    item_id: str
    score: float


class GatewayReply(Reply, frozen=True, kw_only=True):
    source: Literal["gpu", "cpu", "popular"]
    model_version: str
    degraded: bool
    request_id: str
    items: list[_Item]


read_gateway_reply = msgspec.json.Decoder(GatewayReply).decode


class Target:
    """A gateway; or with `path` and `read`, any server that takes JSON by POST.

    `read` raises ValueError for a reply that is no answer.
    """

    def __init__(
        self,
        url: str,
        *,
        path: str = RECOMMEND,
        read: Callable[[bytes], Reply] = read_gateway_reply,
        test_traffic: bool = True,
        api_key: str | None = None,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self.url = without_password(url)
        advice = f"The URL {self.url!r} is not a gateway's address; write it as http://HOST:PORT."
        try:
            parts = urlsplit(url)
            port, host = parts.port, parts.netloc.rpartition("@")[2].encode("idna").decode()
        except ValueError:
            raise LoadTestError(advice) from None
        is_http = parts.scheme in ("http", "https")
        if not is_http or not parts.hostname or port == 0 or parts.query or parts.fragment:
            raise LoadTestError(advice)
        self.read = read
        self._tls = (tls or ssl.create_default_context()) if parts.scheme == "https" else None
        self._address = (parts.hostname, port or (443 if self._tls else 80))
        self._prefix, self._path = quote(parts.path.rstrip("/"), safe="/%"), path
        self._headers = f"Host: {host}\r\nContent-Type: application/json\r\n"
        if test_traffic:
            self._headers += "X-Gputide-Test: 1\r\n"
        if api_key:
            self._headers += f"Authorization: Bearer {api_key}\r\n"
        elif parts.username:
            login = unquote(f"{parts.username}:{parts.password or ''}").encode()
            self._headers += f"Authorization: Basic {b64encode(login).decode()}\r\n"
        self._heads: dict[str, bytes] = {}

    def connect(
        self, timeout_s: float, done: Callable[[Tag, bytes | Failure], None]
    ) -> Connections[Tag]:
        return Connections(*self._address, self._tls, timeout_s, done)

    def encode(self, body: Body) -> bytes:
        path, content = body if isinstance(body, Request) else (self._path, body)
        if not isinstance(content, bytes):
            content = msgspec.json.encode(content)
        if (head := self._heads.get(path)) is None:
            line = f"POST {self._prefix + path or '/'} HTTP/1.1\r\n"
            head = self._heads[path] = f"{line}{self._headers}".encode()
        return b"%bContent-Length: %d\r\n\r\n%b" % (head, len(content), content)

    async def ask(self, body: Body, timeout_s: float) -> bytes | Failure:
        """One request, outside any test."""
        results: list[bytes | Failure] = []
        connections: Connections[None] = self.connect(timeout_s, lambda _, r: results.append(r))
        try:
            connections.send(self.encode(body), None)
            await connections.drain()
        finally:
            await connections.aclose()
        return results[0]


def without_password(url: str) -> str:
    scheme, slashes, rest = url.partition("://") if "://" in url else ("", "", url)
    return f"{scheme}{slashes}{rest.rpartition('@')[2]}"
