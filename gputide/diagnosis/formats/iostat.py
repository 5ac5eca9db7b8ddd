"""Saved `iostat -x`, of old and new sysstat, as text or JSON."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from gputide.errors import UsageError

_FIGURE = re.compile(r"(\d+(?:[.,]\d+)?)([%BkMGT]?)")
_DEVICE = re.compile(r"[A-Za-z/][\w./!:-]*")
_CLOCK = re.compile(r"(?<![\d:])(\d{1,2}):(\d\d):(\d\d)(?:\s?([AP]M))?", re.IGNORECASE)
# iostat's megabyte is 5% larger than ours. It is taken as ours, so that the figures in a
# diagnosis are those that `iostat -m` shows.
_UNITS = {suffix: 1e6 * 1024.0**power for power, suffix in enumerate("BkMGT", -2)}
_RATES = {
    **dict.fromkeys(("rsec/s", "wsec/s", "blk_read/s", "blk_wrtn/s"), _UNITS["k"] / 2),
    **dict.fromkeys(("rkb/s", "wkb/s", "kb/s", "kb_read/s", "kb_wrtn/s"), _UNITS["k"]),
    **dict.fromkeys(("rmb/s", "wmb/s", "mb/s", "mb_read/s", "mb_wrtn/s"), _UNITS["M"]),
}


@dataclass
class Report:
    """Columns are in lower case and without `%`. Rates are in bytes, as `read` and `write`."""

    since_boot: bool
    second_of_day: int | None = None
    cpu: dict[str, float] = field(default_factory=dict)
    disks: dict[str, dict[str, float]] = field(default_factory=dict)


class _TextReader:
    def __init__(self) -> None:
        self.reports: list[Report] = []
        self._since_boot = True
        self._clock: int | None = None
        self._columns: list[str] = []
        self._headers: set[tuple[str, ...]] = set()
        self._wrapped: list[str] = []

    def take(self, line: str) -> None:
        words, wrapped, self._wrapped = line.split(), self._wrapped, []
        names = [word.lower().strip("%:") for word in words]
        if names[:1] == ["linux"]:
            self._since_boot, self._columns = True, []
        elif names[:1] == ["avg-cpu"] or ("device" in names[:1] + names[-1:] and len(names) > 1):
            self._start_table(names)
        elif "," not in line and (clock := second_of_day(line)) is not None:
            self._clock = clock
        elif self._columns[:1] == ["avg-cpu"]:
            if len(words) == len(self._columns) - 1 and all(map(_FIGURE.fullmatch, words)):
                self.reports[-1].cpu = _figures(dict(zip(self._columns[1:], words, strict=True)))
        elif self._columns:
            self._take_disk(wrapped + words if _FIGURE.fullmatch(words[0]) else words)

    def _start_table(self, names: list[str]) -> None:
        # With -h a report has several tables, so it ends only when one of them comes again.
        if not self.reports or self._since_boot or tuple(names) in self._headers:
            self.reports.append(Report(self._since_boot, self._clock))
            self._since_boot, self._clock, self._headers = False, None, set()
        self._headers.add(tuple(names))
        self._columns = names

    def _take_disk(self, words: list[str]) -> None:
        if len(words) == 1 and words[0][0].isalpha():  # A long name has a line to itself.
            self._wrapped = words
        elif len(words) == len(self._columns):
            cells = dict(zip(self._columns, words, strict=True))
            name = cells.pop("device")
            if _DEVICE.fullmatch(name) and (figures := _figures(cells)):
                self.reports[-1].disks.setdefault(name.removeprefix("/dev/"), {}).update(figures)


def text_reports(lines: Sequence[str]) -> list[Report]:
    """Lines of any other kind are passed over."""
    reader = _TextReader()
    for line in lines:
        if line.strip():
            reader.take(line)
    return [each for each in reader.reports if each.cpu or each.disks]


def json_reports(document: Any) -> list[Report]:
    try:
        return list(_json_reports(document["sysstat"]["hosts"][0]["statistics"]))
    except (KeyError, IndexError, TypeError, AttributeError):
        raise UsageError("it is not the JSON of `iostat -x -o JSON`") from None


def _json_reports(statistics: Any) -> Iterator[Report]:
    def figures(found: dict[str, object]) -> dict[str, float]:
        return _figures({name.lower(): str(value) for name, value in found.items()})

    for index, each in enumerate(statistics):
        disks = {str(disk["disk_device"]): figures(disk) for disk in each.get("disk", [])}
        clock = second_of_day(each.get("timestamp", ""))
        yield Report(index == 0, clock, figures(each.get("avg-cpu", {})), disks)


def second_of_day(text: str) -> int | None:
    """The date is left alone: its order depends on the locale."""
    if not (found := _CLOCK.search(text)):
        return None
    hour = int(found[1]) % 12 + 12 * (found[4].upper() == "PM") if found[4] else int(found[1])
    return hour * 3600 + int(found[2]) * 60 + int(found[3])


def _figures(cells: dict[str, str]) -> dict[str, float]:
    figures = {}
    for column, cell in cells.items():
        if found := _FIGURE.fullmatch(cell):
            number = float(found[1].replace(",", "."))
            if column in _RATES:
                # With -s, reads and writes are one figure. Training mostly reads.
                writes = column.startswith("w") or "wrtn" in column
                unit = _UNITS.get(found[2], _RATES[column])
                figures["write" if writes else "read"] = number * unit
            else:
                figures[column] = number
    return figures
