"""HTTP to one management address: reads are tried again, and a failed write says what is known."""

import asyncio
import contextlib
import functools
import ssl
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import httpx
import msgspec

from gputide.fabric.drivers.base import ChassisSettings
from gputide.fabric.drivers.credentials import trust
from gputide.fabric.drivers.pinning import NOT_PINNED, fingerprint_at, trust_only
from gputide.fabric.errors import (
    BadReplyError,
    ChassisError,
    ChassisSettingsError,
    CutOffError,
    InDoubtError,
    NotTakenError,
)

# A real chassis has been seen to take 9 s to list itself and 18 s to attach a GPU.
TIMEOUT = httpx.Timeout(60, connect=5)
# Drop idle connections before the server does, so that no write goes down one that is closing.
LIMITS = httpx.Limits(keepalive_expiry=2)
READ_PAUSES_S = (0, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6)
MAX_RETRY_AFTER_S = 30
MAX_REDIRECTS = 3

_BROKEN = (httpx.ReadError, httpx.WriteError, httpx.RemoteProtocolError)
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout)


class Connection:
    def __init__(
        self, url: str, settings: ChassisSettings, transport: httpx.AsyncBaseTransport | None
    ) -> None:
        self.url = url
        self.address = _parse_url(url)
        self._resolve = functools.lru_cache(512)(functools.partial(_at, self.address))
        self._http = httpx.AsyncClient(
            transport=transport,
            verify=_trusted(url, settings),
            timeout=TIMEOUT,
            limits=LIMITS,
            trust_env=False,
            # Under compression, some controllers weaken their ETags and then refuse them.
            headers={"Accept": "application/json", "Accept-Encoding": "identity"},
        )

    async def read(
        self, uri: str, headers: Mapping[str, str], method: str = "GET", body: object = None
    ) -> httpx.Response:
        """Sends a request that is harmless to repeat, with retries. The reply has any status."""
        pauses_s, busy_s = list(READ_PAUSES_S), 0.0
        while True:
            try:
                reply = await self._exchange(method, uri, headers, body)
            except (httpx.HTTPError, httpx.InvalidURL) as error:
                if not (pauses_s and isinstance(error, _BROKEN)):
                    raise ChassisError(await self._silence(method, uri, error)) from error
                await asyncio.sleep(pauses_s.pop(0))
                continue
            if reply.status_code not in (429, 503):
                return reply
            wait_s = retry_after_s(reply)
            if wait_s is None or not pauses_s or (busy_s := busy_s + wait_s) > MAX_RETRY_AFTER_S:
                raise ChassisError(self.describe(reply))
            await asyncio.sleep(max(wait_s, pauses_s.pop(0)))

    async def write(
        self, method: str, uri: str, headers: Mapping[str, str], body: object = None
    ) -> httpx.Response:
        """Sends a request once. Returns a success or a plain refusal, and raises otherwise."""
        try:
            reply = await self._exchange(method, uri, headers, body)
        except (*_NEVER_SENT, httpx.InvalidURL) as error:
            raise NotTakenError(await self._silence(method, uri, error)) from error
        except httpx.HTTPError as error:
            kind = CutOffError if isinstance(error, _BROKEN) else InDoubtError
            raise kind(await self._silence(method, uri, error)) from error
        wait_s = retry_after_s(reply)
        if reply.status_code in (429, 503) and wait_s is not None:
            if wait_s > MAX_RETRY_AFTER_S:
                raise self.refusal(reply)
            await asyncio.sleep(wait_s)
            raise NotTakenError(self.describe(reply))
        if reply.is_server_error and reply.status_code != 501:
            raise InDoubtError(self.describe(reply))
        return reply

    def json(self, reply: httpx.Response) -> object:
        if not reply.is_success:
            raise self.refusal(reply)
        try:
            return msgspec.json.decode(reply.content.removeprefix(b"\xef\xbb\xbf"))
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise self.unreadable(reply, error) from error

    def refusal(self, reply: httpx.Response) -> BadReplyError:
        return BadReplyError(self.describe(reply), reply.status_code)

    def unreadable(self, reply: httpx.Response, cause: object) -> BadReplyError:
        return BadReplyError(
            f"The reply from {self.url} to {_request_of(reply)} is not what this driver speaks "
            f"({cause}); check the driver's name and the address.",
            reply.status_code,
        )

    def describe(self, reply: httpx.Response) -> str:
        said = messages_in(reply) or reply.reason_phrase
        return (
            f"The chassis at {self.url} answered {_request_of(reply)} "
            f"with {reply.status_code}: {said.rstrip('.')}."
        )

    async def aclose(self) -> None:
        await self._http.aclose()

    async def _exchange(
        self, method: str, uri: str, headers: Mapping[str, str], body: object
    ) -> httpx.Response:
        url = self._resolve(uri)
        content = None if body is None else msgspec.json.encode(body)
        for _ in range(MAX_REDIRECTS + 1):
            reply = await self._http.request(method, url, headers=headers, content=content)
            if not reply.next_request or reply.next_request.method != method:
                break
            url = reply.next_request.url
            if (url.scheme, url.netloc) != (self.address.scheme, self.address.netloc):
                raise ChassisError(
                    f"The chassis at {self.url} redirects to {url.scheme}://{url.netloc.decode()}, "
                    "and no redirect to another address is followed; if that is the chassis, give "
                    "it as the URL."
                )
        return reply

    async def _silence(self, method: str, uri: str, error: Exception) -> str:
        cause = str(error).rstrip(".") or type(error).__name__
        advice = "check its address and that it is up"
        if "CERTIFICATE_VERIFY_FAILED" in cause:
            advice = "use the name on its certificate, and set chassis.ca_file to its authority"
            if seen := await fingerprint_at(self.address.host, self.address.port or 443):
                advice += (
                    ". Or, if the chassis's own console shows the same SHA-256 fingerprint, pin "
                    f"it in place of ca_file, as chassis.fingerprint or --fingerprint {seen}"
                )
        elif NOT_PINNED in cause:
            advice = "pin the new one only if the chassis's own console shows it too"
        return f"The chassis at {self.url} did not answer {method} {uri} ({cause}); {advice}."


def _trusted(url: str, settings: ChassisSettings) -> ssl.SSLContext:
    if not settings.fingerprint:
        return trust(url, settings.ca_file)
    if settings.ca_file:
        raise ChassisSettingsError(
            "chassis.fingerprint and chassis.ca_file are two ways to trust the chassis; unset one."
        )
    if not url.lower().startswith("https:"):
        raise ChassisSettingsError(
            f"chassis.fingerprint needs an https:// address, but the chassis's is {url}; change "
            "the address, or unset the fingerprint."
        )
    return trust_only(settings.fingerprint)


def _at(address: httpx.URL, link: str) -> httpx.URL:
    """The link's path at our own address, so that a reply cannot send a token to another."""
    return address.copy_with(raw_path=httpx.URL(link).raw_path)


def _request_of(reply: httpx.Response) -> str:
    return f"{reply.request.method} {reply.request.url.path}"


def _parse_url(text: str) -> httpx.URL:
    with contextlib.suppress(httpx.InvalidURL):
        url = httpx.URL(text)
        if url.host and 0 <= (url.port or 0) <= 65535:
            return url
    raise ChassisSettingsError(
        f"The chassis URL {text!r} is not valid; write it as http://HOST:PORT or https://HOST."
    )


def retry_after_s(reply: httpx.Response) -> float | None:
    text = reply.headers.get("Retry-After", "").strip()
    if text.isdecimal():
        return float(text)
    with contextlib.suppress(ValueError, TypeError):
        return max(0.0, float((parsedate_to_datetime(text) - datetime.now(UTC)).total_seconds()))
    return None


def messages_in(reply: httpx.Response) -> str:
    """Whatever a reply says in words, in Redfish's forms or a vendor's own."""
    try:
        texts = _messages(msgspec.json.decode(reply.content))
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        texts = [reply.text]
    words = " ".join(dict.fromkeys(texts)).split()
    return "".join(filter(str.isprintable, " ".join(words)))[:400]


def _messages(value: object) -> list[str]:
    match value:
        case str():
            return [value]
        case list():
            return [text for each in value for text in _messages(each)]
        case {"MessageId": str(message_id), **rest} if not rest.get("Message"):
            return [message_id]
        case dict():
            keys = ("error", "message", "Message", "Messages", "remark", "ExtendedInfo", "Links")
            return _messages([each for key, each in value.items() if key.endswith(keys)])
    return []
