"""Turns the API's events and item updates into what the store keeps."""

from datetime import UTC, datetime, timedelta
from typing import Any, cast

import msgspec

from gputide.models.events.event import Event
from gputide.models.events.item import ItemChange
from gputide.serving.api.schemas import EventsRequest, ItemsRequest
from gputide.serving.errors import ApiError

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_CLOCK_ERROR = timedelta(days=1)
# As seconds, this would be the year 5138; as milliseconds, it is 1973.
_SURELY_MILLISECONDS = 1e11


def to_events(request: EventsRequest, now: datetime) -> list[Event]:
    events: list[Event] = []
    for position, event in enumerate(request.events):
        # Events with one time count as one order, which only a run of purchases is.
        if events and not events[-1].type == event.type == "purchase":
            now += _MICROSECOND
        fields = _plain(event)
        moment = _read_time(fields.pop("timestamp"), now, f"$.events[{position}].timestamp")
        events.append(Event(time_us=(moment - _EPOCH) // _MICROSECOND, **fields))
    return events


def to_item_changes(request: ItemsRequest) -> list[ItemChange]:
    changes = [_plain(update) for update in request.items]
    for change in changes:
        if "categories" in change:
            change["categories"] = tuple(dict.fromkeys(change["categories"] or ()))
    return cast(list[ItemChange], changes)


def _plain(body: msgspec.Struct) -> dict[str, Any]:
    """The fields that are set, with each `Id` as a plain string."""
    fields: dict[str, Any] = msgspec.to_builtins(body, enc_hook=str)
    return fields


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
