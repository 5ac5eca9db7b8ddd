"""gputide's own format, as written by hand or by another program."""

import json
import math
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec

from gputide.errors import UsageError
from gputide.recording.telemetry import VERSION, Sample

_SHARES = {"utilization", "busy", "cpu", "iowait", "steal"}


def read_own(records: Sequence[tuple[str, object]], notes: list[str]) -> list[Sample]:
    """Each record comes with its place in the file."""
    samples: list[Sample] = []
    ignored: set[str] = set()
    for place, record in records:
        try:
            complete = _completed(record)
            samples.append(msgspec.convert(complete, Sample, strict=False))
            ignored.update(_check(complete, msgspec.to_builtins(samples[-1]), ""))
        except (ValueError, msgspec.MsgspecError) as error:
            raise UsageError(f"{place}: {error}; docs/diagnose.md has the format") from None
    names = ", ".join(sorted(ignored))
    if not any(each.gpus or each.host or each.job for each in samples):
        found = f" (only {names})" if names else ""
        raise UsageError(f"it has no gpus, host or job{found}; docs/diagnose.md has the format")
    if ignored:
        notes.append(f"Fields that the format lacks were ignored: {names}.")
    return samples


def json_records(lines: Sequence[str], most: int, notes: list[str]) -> list[tuple[str, object]]:
    """One value a line, evenly thinned to `most`; or else one value, or one list of them."""
    filled = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    if not _is_json(filled[0][1]) or len(filled) == 1:
        try:
            whole = json.loads("\n".join(lines))
        except (ValueError, RecursionError) as error:
            raise UsageError(f"it is not valid JSON: {error}") from None
        values = whole if isinstance(whole, list) else [whole]
        return [(f"sample {number}", each) for number, each in enumerate(values, 1)]
    taken = filled[:: math.ceil(len(filled) / most)]
    damaged = [number for number, line in taken if not _is_json(line)]
    if damaged and damaged != [len(lines)]:  # A kill may leave the last line without its end.
        notes.append(f"Lines that are not JSON were passed over; the first is line {damaged[0]}.")
    return [(f"line {number}", json.loads(line)) for number, line in taken if number not in damaged]


def _is_json(line: str) -> bool:
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return False
    return True


def _completed(record: object) -> dict[str, Any]:
    if not isinstance(record, dict):
        raise ValueError("a sample must be an object")
    record = dict(record)
    if (version := record.pop("version", VERSION)) not in (VERSION, str(VERSION)):
        raise ValueError(f"its version is {version!r}, and this gputide reads version {VERSION}")
    if isinstance(time := record.get("time"), str) and not time.replace(".", "").isdecimal():
        moment = datetime.fromisoformat(time)
        record["time"] = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    for field, key in (("gpus", "uuid"), ("ports", "id")):
        if isinstance(found := record.get(field), list):
            record[field] = [
                {key: str(index), **each} if isinstance(each, dict) else each
                for index, each in enumerate(found)
            ]
    return record


def _check(given: object, read: Any, field: str) -> Iterator[str]:
    """Refuses impossible figures, and yields the names that were not understood."""
    if isinstance(given, dict):
        for name, value in given.items():
            yield from _check(value, read[name], name) if name in read else [name]
    elif isinstance(given, list):
        for value, each in zip(given, read, strict=True):
            yield from _check(value, each, field)
    elif isinstance(read, int | float):
        if field in _SHARES and not 0 <= read <= 1:
            raise ValueError(f"{field} is {given}, but must be from 0 to 1 (64% is 0.64)")
        if not 0 <= read < 1e18:
            raise ValueError(f"{field} is {given}, but must be a finite number, 0 or more")
