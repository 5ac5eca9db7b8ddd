"""What any chassis's HTTP reply says, apart from its data."""

import contextlib
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import httpx
import msgspec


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
