"""Reads `CUDA_VISIBLE_DEVICES` as CUDA does."""

import re
from collections.abc import Sequence

VARIABLE = "CUDA_VISIBLE_DEVICES"

# CUDA reads an index as C's `strtoul` would, and ignores what follows its digits.
_INDEX = re.compile(r"\s*\+?(\d+)")


def names_none(value: str) -> bool:
    """Whether the list is over before its first entry, as "" and "-1" are, whatever GPUs exist."""
    return not (by_index(value) or value.startswith(("GPU-", "MIG-")))


def by_index(value: str) -> bool:
    """Whether it lists indices. The first entry decides, and one of another kind ends the list."""
    return bool(_INDEX.match(value))


def select(value: str, uuids: Sequence[str]) -> list[str]:
    """Those of `uuids` that the value names, in its order. Indices count in the order of `uuids`.

    An entry that names no GPU, or several, ends the list. A GPU that is named twice empties it.
    """
    chosen: list[str] = []
    for entry in value.split(","):
        if by_index(value):
            index = _INDEX.match(entry)
            matches = list(uuids[int(index[1]) :][:1]) if index else []
        else:
            matches = [u for u in uuids if entry.startswith("GPU-") and u.startswith(entry.strip())]
        if len(matches) != 1:
            break
        if matches[0] in chosen:
            return []
        chosen += matches
    return chosen
