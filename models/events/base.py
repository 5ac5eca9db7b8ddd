"""What every kind of event store does."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from pathlib import Path
from typing import ClassVar, NamedTuple, Self

import msgspec

from gputide.models.events.event import Event, EventType, Seen
from gputide.models.events.item import Item, ItemChange

TAIL_LENGTH = 500

_decode_tail = msgspec.json.Decoder(list[Seen]).decode
_time_of = attrgetter("time_us")


class Tail(NamedTuple):
    """A shopper's newest imported events, kept ready for serving."""

    shopper_key: bytes  # the fingerprint of the shopper's id
    seen_json: bytes  # a list of Seen, oldest first


class EventStore(ABC):
    """A site's events and catalogue, which many processes may have open.

    An instance serves one thread at a time. A write is atomic, and durable on return. Every
    failure is a StoreUnavailableError, after which the instance can be used again.
    """

    remote: ClassVar[bool]  # whether a read may block on the network

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    @abstractmethod
    def append(self, events: Sequence[Event]) -> list[Event]:
        """Stores the events and returns the new ones: a repeated `event_id` counts once.

        An event with both ids is a login. It gives the user that session's anonymous events, so
        far and until another user logs in.
        """

    def history(self, user_id: str | None, session_id: str | None, limit: int) -> list[Seen]:
        """The shopper's newest events, oldest first: at most `limit`, and at most TAIL_LENGTH.

        For a known user, the session adds only its anonymous events: the rest are theirs already,
        or someone else's.
        """
        if limit <= 0 or (user_id is None and session_id is None):
            return []
        limit = min(limit, TAIL_LENGTH)
        tails, live = self._tails_and_live_events(user_id, session_id, limit)
        history = [seen for tail in tails for seen in _decode_tail(tail)] + live
        history.sort(key=_time_of)
        return history[-limit:]

    @abstractmethod
    def update_items(self, changes: Sequence[ItemChange]) -> None:
        """Changes only the given fields, and adds the items that are new."""

    @abstractmethod
    def items_since(self, revision: int) -> tuple[int, list[Item]]:
        """The catalogue's revision, and the items changed after the given one (0: all)."""

    @abstractmethod
    def live_item_counts(self, after: int) -> tuple[int, dict[str, int]]:
        """A new cursor, and each item's live events since the given one (0: the start)."""

    @abstractmethod
    def attributed_events(self) -> Iterator[tuple[str, EventType]]:
        """The `request_id` and type of each live event that names a request."""

    def erase(self, user_id: str) -> None:
        """Removes the user and their sessions everywhere. If it is interrupted, repeat it."""
        from gputide.models.events.erasure import erase_user  # which loads Arrow

        erase_user(self, user_id)

    def durability_warning(self) -> str | None:
        """Why an acknowledged write might not survive a crash, if there is a known reason."""
        return None

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # The rest serves this package's imports, snapshots and erasures, which hold the archive's lock.

    @abstractmethod
    def live_batches(self) -> Iterator[list[Event]]:
        """Every live event in the order of arrival, with the user that a login gave it to."""

    @abstractmethod
    def import_count(self) -> int:
        """How many imports are committed."""

    @abstractmethod
    def commit_import(
        self, number: int, tails: Iterable[Tail], items: Sequence[ItemChange]
    ) -> None:
        """At one instant: replaces these shoppers' tails, changes the items and sets the count."""

    @abstractmethod
    def sessions_of(self, user_id: str) -> set[str]:
        """The sessions that the user has logged in to."""

    @abstractmethod
    def forget(self, user_id: str, shopper_ids: Sequence[str]) -> None:
        """Removes the shoppers' tails, and then the user's logins and live events."""

    @abstractmethod
    def _tails_and_live_events(
        self, user_id: str | None, session_id: str | None, limit: int
    ) -> tuple[list[bytes], list[Seen]]:
        """The shopper's tails, and at least their newest live events, ties in order of arrival."""
