"""Turns the API's events and item updates into what the store keeps."""

import re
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
_SURELY_MICROSECONDS = _SURELY_MILLISECONDS * 1000
_NUMBER = re.compile(r"[0-9]+(\.[0-9]+)?")
_YYYYMMDD = re.compile(r"(19|20)[0-9]{2}(0[1-9]|1[0-2])(0[1-9]|[12][0-9]|3[01])")


def to_events(request: EventsRequest, now: datetime) -> list[Event]:
    events: list[Event] = []
    for position, event in enumerate(request.events):
        # Events with one time count as one order, which only a run of purchases is.
        if events and not events[-1].type == event.type == "purchase":
            now += _MICROSECOND
        fields = {name: value for name, value in _plain(event).items() if value != ""}
        moment = _read_time(fields.pop("timestamp", None), now, f"$.events[{position}].timestamp")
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
        moment = _moment_of(value)
    except (ValueError, OverflowError):
        rule = (
            "Expected an ISO 8601 time such as 2024-12-25T10:30:00Z, or seconds, milliseconds or "
            "microseconds since 1970"
        )
    else:
        # Recency counts back from the newest event, so one from the future would spoil it.
        if _EPOCH <= moment <= now + _CLOCK_ERROR:
            return moment
        rule = "Expected a time between 1970 and now"
    shown = f"{value:.16g}" if isinstance(value, float) else repr(value)
    raise ApiError(400, "invalid_request", f"{rule}, got {shown:.60} - at `{path}`")


def _moment_of(value: str | float) -> datetime:
    if isinstance(value, str) and (_YYYYMMDD.fullmatch(value) or not _NUMBER.fullmatch(value)):
        moment = datetime.fromisoformat(value)
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    number = float(value)
    if _YYYYMMDD.fullmatch(f"{number:.16g}"):
        raise ValueError("a date, which as seconds would lie in 1970")
    if number > _SURELY_MICROSECONDS:
        return _EPOCH + timedelta(microseconds=number)
    if number > _SURELY_MILLISECONDS:
        return _EPOCH + timedelta(milliseconds=number)
    return _EPOCH + timedelta(seconds=number)
