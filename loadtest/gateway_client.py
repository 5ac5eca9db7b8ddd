"""The gateway's `/v1/recommend`, as a load test calls it: once, and never through a proxy."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlsplit

import aiohttp
import msgspec

from gputide.loadtest.errors import LoadTestError

# Below the gateway's 75 s, so that no request goes down a connection that it is closing.
KEEPALIVE_S = 60


class Item(msgspec.Struct, frozen=True):
    item_id: str
    score: float


class Reply(msgspec.Struct, frozen=True):
    request_id: str
    items: list[Item]
    model_version: str
    source: Literal["gpu", "cpu", "popular"]
    degraded: bool


@dataclass(frozen=True)
class Failure:
    kind: str  # one of a few words, by which reports count failures
    detail: str = ""


_REPLY_DECODER = msgspec.json.Decoder(Reply)


def recommend_url(gateway_url: str) -> str:
    advice = f"The URL {gateway_url!r} is not a gateway's address; write it as http://HOST:PORT."
    try:
        parts = urlsplit(gateway_url)
        port = parts.port
    except ValueError as error:
        raise LoadTestError(advice) from error
    is_http = parts.scheme in ("http", "https")
    if not is_http or not parts.hostname or port == 0 or parts.query or parts.fragment:
        raise LoadTestError(advice)
    return parts._replace(path=f"{parts.path.rstrip('/')}/v1/recommend").geturl()


class GatewayClient:
    """Posts to `endpoint`, as `recommend_url` gives it. Create it inside the event loop."""

    def __init__(
        self, endpoint: str, *, test_traffic: bool, timeout_s: float, api_key: str | None = None
    ) -> None:
        self._endpoint = endpoint
        headers = {"Content-Type": "application/json"}
        if test_traffic:
            headers["X-Gputide-Test"] = "1"
        if api_key:
            headers["Authorization"] = f"Bearer {api_key}"
        self._session = aiohttp.ClientSession(
            # No limit: waiting for a free connection would let the server slow the test down.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=KEEPALIVE_S),
            timeout=aiohttp.ClientTimeout(total=timeout_s),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers=headers,
            trust_env=False,
        )

    async def recommend(self, body: Mapping[str, object]) -> Reply | Failure:
        try:
            async with self._session.post(
                self._endpoint, data=msgspec.json.encode(body), allow_redirects=False
            ) as response:
                content = await response.read()
        except TimeoutError:
            return Failure("timeout", "no reply in time")
        except (aiohttp.ClientError, OSError, UnicodeError) as error:
            return Failure("connection", str(error))
        if response.status != 200:
            return Failure(f"http_{response.status}", content[:200].decode(errors="replace"))
        try:
            return _REPLY_DECODER.decode(content)
        except (msgspec.DecodeError, UnicodeError) as error:
            return Failure("bad_reply", str(error))

    async def aclose(self) -> None:
        await self._session.close()
