"""Saved `nvidia-smi --query-gpu=... --format=csv`."""

import contextlib
import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from gputide.errors import UsageError
from gputide.fabric.telemetry.readings import GpuReading
from gputide.recording.telemetry import Sample

_COLUMN = re.compile(r"(utilization|memory|power|temperature|pcie|clocks)\.[a-z_.]+")
_NUMBER = re.compile(r"(-?\d+(?:[.,]\d+)?) ?(?:%|MiB|W|MHz|C)?")
_NAMES = ("index", "uuid", "gpu_uuid", "pci.bus_id", "gpu_bus_id", "serial")
# One look's rows are stamped a few milliseconds apart.
_SAME_LOOK_S = 0.09
_MOST_GPUS = 16


@dataclass(frozen=True)
class _Row:
    line: int
    cells: dict[str, str]
    after_header: bool

    def number(self, *columns: str) -> float | None:
        """None for `[N/A]` and the like."""
        found = (_NUMBER.fullmatch(self.cells.get(column, "")) for column in columns)
        return next((float(each[1].replace(",", ".")) for each in found if each), None)

    def whole(self, *columns: str, unit: int = 1) -> int | None:
        return None if (number := self.number(*columns)) is None else int(number * unit)

    def name(self) -> str | None:
        return next((self.cells[c] for c in _NAMES if self.cells.get(c, "")[:1].isalnum()), None)

    def time(self) -> float | None:
        """Local time, taken as UTC: only differences matter."""
        with contextlib.suppress(ValueError):
            moment = datetime.fromisoformat(self.cells.get("timestamp", "").replace("/", "-"))
            return moment.replace(tzinfo=UTC).timestamp()
        return None


def read_nvidia_smi(lines: Sequence[str], notes: list[str]) -> list[Sample]:
    """Lines of any other kind are passed over."""
    looks: list[tuple[float | None, dict[str, GpuReading]]] = []
    before: float | None = None
    told_apart = False
    for row in _rows(lines):
        name, time = row.name(), row.time()
        if name is not None:
            new = not looks or name in looks[-1][1]
        else:
            later = time is not None and before is not None and abs(time - before) > _SAME_LOOK_S
            new = row.after_header or later
        told_apart |= name is not None or (new and bool(looks))
        if new or not looks:
            looks.append((time, {}))
        name, before = name or str(len(looks[-1][1])), time
        looks[-1][1][name] = _reading(name, row)
    if looks and not told_apart and len(looks[0][1]) > 1:
        if len(looks[0][1]) > _MOST_GPUS:
            raise UsageError("its rows do not say which GPU they are of; add index to --query-gpu")
        notes.append("With no index column, each nvidia-smi row was taken as another GPU.")
    return [Sample(time=time, gpus=tuple(gpus.values())) for time, gpus in looks]


def _rows(lines: Sequence[str]) -> Iterator[_Row]:
    columns: list[str] = []
    delimiter, after_header = ",", False
    for number, line in enumerate(lines, 1):
        if _COLUMN.search(line.lower()) and "--query" not in line:
            delimiter = max(",;\t|", key=line.count)
            header = [re.sub(r"\s*[\[(].*", "", c).lower() for c in _cells(line, delimiter)]
            if any(map(_COLUMN.fullmatch, header)):
                columns, after_header = header, True
                continue
        if columns and len(cells := _cells(line, delimiter)) == len(columns):
            row = _Row(number, dict(zip(columns, cells, strict=True)), after_header)
            figures = [row.cells[column] for column in columns if _COLUMN.fullmatch(column)]
            if any(_NUMBER.fullmatch(each) or each.startswith(("[", "N/A")) for each in figures):
                yield row
                after_header = False


def _cells(line: str, delimiter: str) -> list[str]:
    with contextlib.suppress(csv.Error):
        cells = next(csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True), [])
        return [" ".join(cell.split()) for cell in cells]
    return []


def _reading(name: str, row: _Row) -> GpuReading:
    use = row.number("utilization.gpu")
    if use is not None and not 0 <= use <= 100:
        raise UsageError(f"line {row.line}: utilization.gpu is {use:g}, but must be from 0 to 100")
    return GpuReading(
        name,
        utilization=None if use is None else use / 100,
        memory_used_bytes=row.whole("memory.used", unit=2**20),
        link_width=row.whole("pcie.link.width.current"),
        max_link_width=row.whole("pcie.link.width.max"),
        link_generation=row.whole("pcie.link.gen.current", "pcie.link.gen.gpucurrent"),
    )
