"""Who may call what: the shop's API keys, and the controller's token."""

import hashlib
from collections.abc import Iterable
from enum import IntEnum
from pathlib import Path

from gputide.serving.errors import ApiError, KeyFileError
from gputide.serving.settings import ApiSettings

_SHORTEST_KEY = 16


class Caller(IntEnum):
    """Each may do all that those before it may."""

    ANYONE = 0
    BROWSER = 1
    SERVER = 2
    CONTROLLER = 3


class Keys:
    def __init__(
        self, *, controller: str, server: Iterable[str] = (), browser: Iterable[str] = ()
    ) -> None:
        # Looked up by digest, so that timing says nothing of a key. A key in both files is public.
        self._callers = {_digest(key.encode()): Caller.SERVER for key in server}
        self.are_needed = bool(self._callers)
        self._without_a_key = Caller.ANYONE if self.are_needed else Caller.SERVER
        self._callers |= {_digest(key.encode()): Caller.BROWSER for key in browser}
        self._callers[_digest(controller.encode())] = Caller.CONTROLLER

    @classmethod
    def load(cls, settings: ApiSettings, controller: str) -> "Keys":
        return cls(
            controller=controller,
            server=_read_keys(settings.server_key_file, "api.server_key_file"),
            browser=_read_keys(settings.browser_key_file, "api.browser_key_file"),
        )

    def check(self, authorization: bytes, needed: Caller) -> None:
        if needed <= self._without_a_key:
            return
        scheme, _, key = authorization.partition(b" ")
        caller = self._callers.get(_digest(key.strip())) if scheme.lower() == b"bearer" else None
        if caller is None:
            message = "The key is missing or wrong; send it as `Authorization: Bearer KEY`"
            raise ApiError(401, "unauthorized", message, {"www-authenticate": "Bearer"})
        if caller < needed:
            message = (
                f"A {caller.name.lower()} key may not do this; use the {needed.name.lower()}'s"
            )
            raise ApiError(403, "forbidden", message)


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()


def _read_keys(path: Path | None, setting: str) -> list[str]:
    if path is None:
        return []
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise KeyFileError(f"cannot read {setting}, {path}: {error.strerror}") from None
    wide = raw.startswith((b"\xff\xfe", b"\xfe\xff"))
    lines = raw.decode("utf-16" if wide else "utf-8-sig", errors="replace").splitlines()
    keys = {n: key for n, line in enumerate(lines, 1) if (key := line.strip()) and key[0] != "#"}
    unusable = next((n for n, key in keys.items() if not _is_usable(key)), None)
    if unusable or not keys:
        fault = f"line {unusable} is not a key" if unusable else "it holds no key"
        raise KeyFileError(
            f"{setting}, {path}: {fault}. Write one key a line, each of {_SHORTEST_KEY} or more "
            "ASCII characters without spaces, quotes or commas; `openssl rand -hex 24` makes one"
        )
    return list(keys.values())


def _is_usable(key: str) -> bool:
    is_plain = key.isascii() and key.isprintable() and set(key).isdisjoint(" \"'`,")
    return is_plain and len(key) >= _SHORTEST_KEY
