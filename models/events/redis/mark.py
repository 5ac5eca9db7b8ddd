"""A database belongs to the folder whose mark it bears. Without the mark, it has lost its data."""

import time
import uuid
from pathlib import Path

from gputide.models.errors import BadDataError, StoreUnavailableError
from gputide.models.events.files import folder_errors
from gputide.models.events.locks import file_lock
from gputide.models.events.redis.binding import Binding
from gputide.models.events.redis.server import FORMAT_KEY, Server
from gputide.models.events.version import FORMAT_VERSION

_ID_KEY = "gputide:id"
_LOST_AT_KEY = "gputide:lost_at"


class ForeignStoreError(StoreUnavailableError, BadDataError):
    """To a command, a mistake in the settings; to a running gateway, an outage."""


class Mark:
    def __init__(self, server: Server, directory: Path) -> None:
        self._server = server
        self._directory = directory
        self._binding = Binding(directory)

    def found(self) -> str | None:
        mark: bytes | None = self._server.command("GET", _ID_KEY)
        return mark.decode() if mark else None

    def check(self) -> bool:
        """Whether the database is marked. Raises if the mark is another folder's."""
        if (found := self.found()) is None:
            return False
        with folder_errors(self._directory):
            is_ours = found == self._binding.store_id()
        if not is_ours:
            raise ForeignStoreError(
                f"{self._server.address} holds another state folder's data; use that folder, or "
                "set store.url to an empty database. If the data is this site's, write "
                f"{found} into {self._binding.id_file}."
            )
        return True

    def claim(self) -> None:
        """Comes before each write, since the database can be emptied at any time."""
        if self.check():
            return
        with folder_errors(self._directory), file_lock(self._directory / "mark.lock"):
            if self.check():
                return
            mark = self._binding.store_id()
            lost_at = str(time.time()) if mark and self._binding.url() else ""
            if mark is None:
                self._binding.remember_store_id(mark := uuid.uuid4().hex)
            self._server.command(
                "MSETNX", _ID_KEY, mark, FORMAT_KEY, FORMAT_VERSION, _LOST_AT_KEY, lost_at
            )
        self.check()

    def lost_at(self) -> float | None:
        with folder_errors(self._directory):
            if self._binding.store_id() is None:  # nothing was ever written
                self.check()
                return None
        self.claim()
        return float(self._server.command("GET", _LOST_AT_KEY) or 0) or None
