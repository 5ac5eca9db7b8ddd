"""Reads a `timestamp,count` file, in any of the forms that an export of events may have."""

from pathlib import Path

import pyarrow as pa

from gputide.models.errors import BadDataError
from gputide.models.importing.columns.roles import Roles
from gputide.models.importing.columns.vocabulary import SERIES_HEADERS
from gputide.models.importing.files.walk import Walk
from gputide.models.importing.formats.table import Table
from gputide.models.importing.options import ImportOptions
from gputide.models.importing.reading import Reading, no_progress
from gputide.models.importing.values.cells import tidy
from gputide.models.importing.values.dates import settle_date_order
from gputide.models.importing.values.numbers import read_price, settle_decimal_mark
from gputide.models.importing.values.times import numeric_dates, read_times

_ROLES = Roles(SERIES_HEADERS, {}, "")
# Times that begin below this are no dates, but seconds since the start.
_SMALL_S = 10_000


def read_series(path: Path, options: ImportOptions) -> list[tuple[float, float]]:
    """Seconds since 1970 and counts, in the file's order. Rows without a count are left out."""
    reading = Reading(options, no_progress)
    rows: list[tuple[float, float]] = []

    def read_table(_: str, table: Table) -> None:
        positions = _time_and_count(table)
        headers = [table.headers[position] for position in positions]
        cells = [
            (time, count)
            for batch in table.read(positions)
            for time, count in zip(*(tidy(column).to_pylist() for column in batch), strict=True)
            if count and [time, count] != headers
        ]
        if orphan := next((count for time, count in cells if not time), None):
            raise BadDataError(f"the count {orphan[:60]!r} has no time; mend or remove its row.")
        times = _read_times([time for time, _ in cells], headers[0], options)
        counts = _read_counts([count for _, count in cells], headers[1], table, options)
        rows.extend(zip(times, counts, strict=True))

    Walk(lambda name, file: reading.each_table(name, file, _ROLES, read_table), reading.note).visit(
        path
    )
    return rows


def _time_and_count(table: Table) -> list[int]:
    times, counts = (_ROLES.candidates(role, table.headers) for role in ("time", "count"))
    if times and counts and times[0] != counts[0]:
        return [times[0], counts[0]]
    if len(table.headers) == 2:
        return [1, 0] if times == [1] or counts == [0] else [0, 1]
    raise BadDataError(
        f"its columns are {', '.join(repr(header[:40]) for header in table.headers[:20])}; "
        "a trace needs one named timestamp and one named count."
    )


def _read_times(cells: list[str], header: str, options: ImportOptions) -> list[float]:
    if not cells:
        return []
    if all(cell.replace(".", "", 1).isdecimal() for cell in cells):
        offsets_s = list(map(float, cells))
        if min(offsets_s) < _SMALL_S:
            return offsets_s
    text = pa.array(cells, pa.string())
    order = options.date_order or settle_date_order(numeric_dates(text))
    times = read_times(text, header, order, options.timezone)
    return [microseconds / 1e6 for microseconds in times.cast(pa.int64()).to_pylist()]


def _read_counts(
    cells: list[str], header: str, table: Table, options: ImportOptions
) -> list[float]:
    texts = list(dict.fromkeys(cells))
    mark = options.decimal or settle_decimal_mark(texts, header, table.has_typed_numbers)
    numbers = {}
    for text in texts:
        # A price may have letters round it, but 12k is no 12.
        number = read_price(text, mark) if text[-1].isdigit() and not text[0].isalpha() else None
        if number is None:
            raise BadDataError(
                f"{text[:60]!r} in the column {header!r} is not a count of 0 or more; mend its row."
            )
        numbers[text] = number
    return [numbers[cell] for cell in cells]
