"""JSON Lines files that are appended to until a kill, and may be read at any moment."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

_LONGEST_LINE_BYTES = 1_000_000


def append_line(path: Path, record: object) -> None:
    line = json.dumps(record, separators=(",", ":")).encode() + b"\n"
    with path.open("a+b") as file:
        size = file.seek(0, os.SEEK_END)
        torn = size and os.pread(file.fileno(), 1, size - 1) != b"\n"
        file.write(b"\n" + line if torn else line)


def spread_lines(path: Path, most_bytes: int) -> Iterator[bytes]:
    """Every line of a small file. Of a larger one, about `most_bytes`, evenly from all over it."""
    with path.open("rb") as file:
        stride = max(1.0, os.fstat(file.fileno()).st_size / most_bytes)
        taken = 0
        while line := file.readline(_LONGEST_LINE_BYTES):
            yield line
            taken += len(line)
            if taken * stride > file.tell():
                file.seek(int(taken * stride) - 1)
                file.readline(_LONGEST_LINE_BYTES)
