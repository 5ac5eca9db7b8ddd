"""One line of a log, written and read."""

import json
import os
import re
from datetime import UTC, datetime
from pathlib import Path

from gputide.fabric.logs.log import Log

VERSION = 1
# Even with every character escaped, a line is then well within the smallest file.
LONGEST_TEXT = 16_000
_LONGEST_LINE_BYTES = 2**19
# gputide logs neither, but a library's error may quote a header or a URL.
_AUTHORIZATION = re.compile(r"(authorization\W{1,8}b?\W?(?:bearer|basic) )[^\s'\"]+", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"(://[^\s/:@]*:)[^\s/]*(?=@)")


def line(log: Log, level: str, logger: str, message: str, **fields: str | None) -> bytes:
    """All ASCII, so that no text can end the line, or command a terminal."""
    time = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    texts = {"role": log.role, "host": log.host, "logger": logger, "message": message}
    given = {**texts, "gpu": log.gpu, **fields}
    fit = {name: _fit(text) for name, text in given.items() if text is not None}
    return json.dumps({"time": time, "level": level, **fit, "version": VERSION}).encode() + b"\n"


def _fit(text: str) -> str:
    for secret in (_AUTHORIZATION, _URL_PASSWORD):
        text = secret.sub(r"\1***", text)
    half = LONGEST_TEXT // 2
    return text if len(text) <= LONGEST_TEXT else f"{text[:half]} [...] {text[-half:]}"


def last_words(path: Path) -> str:
    """The end of a log as one line for a person to read; empty if it has none."""
    try:
        with path.open("rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - _LONGEST_LINE_BYTES))
            last = file.read().strip().rpartition(b"\n")[2].decode(errors="replace")
    except OSError:
        return ""
    try:
        record = json.loads(last)
        cause = record.get("exception", "").strip().rpartition("\n")[2]
        last = ": ".join(filter(None, [record["message"], cause]))
    except (ValueError, AttributeError, KeyError, TypeError):
        pass  # Plain text.
    return " ".join("".join(c if c.isprintable() else " " for c in last).split())
