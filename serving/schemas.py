"""The bodies of the shop's API, their limits, and how they are read."""

import difflib
import re
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Generic, Literal, TypeVar
from urllib.parse import parse_qs

import msgspec
from msgspec import Meta, Struct

from gputide.models.events.event import MAX_ID_LENGTH, Event, EventType
from gputide.serving.errors import ApiError

MAX_BODY_BYTES = 1_000_000
MAX_K = 500
MAX_OFFSET = 1_000
MAX_LIST = 1_000

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_CLOCK_ERROR = timedelta(days=1)
# As seconds, this would be the year 5138; as milliseconds, it is 1973.
_SURELY_MILLISECONDS = 1e11

Source = Literal["gpu", "cpu", "popular"]
Body = TypeVar("Body")


class Id(str):
    """The shop's own text. A JSON number is taken as it was written."""

    __slots__ = ()


def _read_id(_: type, value: Any) -> Id:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise TypeError("Expected an id, as a string or a number")
    text = Id(value)
    if not 1 <= len(text) <= MAX_ID_LENGTH:
        raise ValueError(f"Expected an id of 1 to {MAX_ID_LENGTH} characters, got {len(text)}")
    return text


Ids = Annotated[list[Id], Meta(max_length=MAX_LIST)]


class RecommendRequest(Struct, forbid_unknown_fields=True):
    user_id: Id | None = None
    session_id: Id | None = None
    recent_items: Ids = []
    k: Annotated[int, Meta(ge=1, le=MAX_K)] = 10
    offset: Annotated[int, Meta(ge=0, le=MAX_OFFSET)] = 0
    exclude: Ids = []
    exclude_seen: bool = False
    placement: Id | None = None


class ScoredItem(Struct):
    item_id: str
    score: float


class Recommendation(Struct):
    request_id: str
    items: list[ScoredItem]
    model_version: str
    source: Source
    degraded: bool


class ShopEvent(Struct, forbid_unknown_fields=True):
    item_id: Id
    user_id: Id | None = None
    session_id: Id | None = None
    type: EventType = "view"
    timestamp: str | float | None = None
    event_id: Id | None = None
    order_id: Id | None = None
    request_id: Id | None = None

    def __post_init__(self) -> None:
        if self.user_id is None and self.session_id is None:
            raise ValueError("An event needs a `user_id`, a `session_id` or both")


class EventsRequest(Struct, forbid_unknown_fields=True):
    events: Annotated[list[ShopEvent], Meta(max_length=MAX_LIST)]


class Reader(Generic[Body]):
    """Reads one kind of body, or raises an `ApiError` that names the cause."""

    def __init__(self, kind: type[Body]) -> None:
        self._decoder = msgspec.json.Decoder(kind, dec_hook=_read_id, float_hook=str)

    def __call__(self, body: bytes) -> Body:
        try:
            return self._decoder.decode(body.removeprefix(b"\xef\xbb\xbf") or b"{}")
        except msgspec.ValidationError as error:
            raise _invalid(error) from None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise ApiError(400, "malformed_json", f"The body is not valid JSON: {error}") from None


read_recommend_body = Reader(RecommendRequest)
read_events_body = Reader(EventsRequest)


def read_recommend_query(query: bytes) -> RecommendRequest:
    """A list is given by repeating its name, since ids may hold commas."""
    try:
        fields = parse_qs(query.decode(), errors="strict")
    except UnicodeDecodeError:
        raise ApiError(400, "invalid_request", "The query string is not UTF-8") from None
    values = {
        name: given if name in ("recent_items", "exclude") or len(given) > 1 else given[0]
        for name, given in fields.items()
    }
    try:
        return msgspec.convert(values, RecommendRequest, strict=False, dec_hook=_read_id)
    except msgspec.ValidationError as error:
        raise _invalid(error) from None


def to_events(request: EventsRequest, now: datetime) -> list[Event]:
    events = []
    for position, event in enumerate(request.events):
        fields = msgspec.structs.asdict(event)
        moment = _read_time(fields.pop("timestamp"), now, f"$.events[{position}].timestamp")
        events.append(Event(time_us=(moment - _EPOCH) // timedelta(microseconds=1), **fields))
    return events


def _read_time(value: str | float | None, now: datetime, path: str) -> datetime:
    if value is None:
        return now
    try:
        if isinstance(value, str):
            moment = datetime.fromisoformat(value)
            moment = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
        else:
            seconds = value / 1000 if value > _SURELY_MILLISECONDS else value
            moment = _EPOCH + timedelta(seconds=seconds)
    except (ValueError, OverflowError):
        rule = "Expected an ISO 8601 time, or a number of seconds or milliseconds since 1970"
    else:
        # Recency counts back from the newest event, so one from the future would spoil it.
        if _EPOCH <= moment <= now + _CLOCK_ERROR:
            return moment
        rule = "Expected a time between 1970 and now"
    raise ApiError(400, "invalid_request", f"{rule}, got {value!r:.60} - at `{path}`")


def _invalid(error: msgspec.ValidationError) -> ApiError:
    message = str(error)[:500]
    if unknown := re.search(r"unknown field `(.*?)`", message):
        kind = ShopEvent if "$.events" in message else RecommendRequest
        for nearest in difflib.get_close_matches(
            unknown[1], [*kind.__struct_fields__, "events"], 1
        ):
            message += f"; did you mean `{nearest}`?" if nearest != unknown[1] else ""
    elif "enum value" in message:
        message += "; use view, cart or purchase"
    return ApiError(400, "invalid_request", message)
