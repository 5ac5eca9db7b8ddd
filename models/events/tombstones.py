"""Who was erased, by fingerprint, so that an old export cannot bring their history back."""

import json
from collections.abc import Iterable
from pathlib import Path

from gputide.models.events.files import read_if_present, replacing
from gputide.models.events.shopper import fingerprint


class Tombstones:
    """Add to it only under the archive's lock."""

    def __init__(self, directory: Path) -> None:
        self._file = directory / "erased.json"
        self._until_us: dict[str, int] = json.loads(read_if_present(self._file) or "{}")

    def __bool__(self) -> bool:
        return bool(self._until_us)

    def among(self, shopper_ids: Iterable[str]) -> dict[str, int]:
        """Those that were erased, each with the time up to which their events are unwanted."""
        return {
            shopper_id: until_us
            for shopper_id in shopper_ids
            if (until_us := self._until_us.get(_digest(shopper_id))) is not None
        }

    def add(self, shopper_ids: Iterable[str], until_us: int) -> None:
        for digest in map(_digest, shopper_ids):
            self._until_us[digest] = max(until_us, self._until_us.get(digest, until_us))
        with replacing(self._file) as file:
            file.write(json.dumps(self._until_us).encode())


def _digest(shopper_id: str) -> str:
    return fingerprint(shopper_id).hex()
