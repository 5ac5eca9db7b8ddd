"""CSV, and text with another separator."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import duckdb

from gputide.models.errors import BadDataError
from gputide.models.importing.columns.roles import Roles
from gputide.models.importing.files.scratch import scratch_file
from gputide.models.importing.formats.duck import scratch_database
from gputide.models.importing.formats.header_row import HeaderRow
from gputide.models.importing.formats.table import (
    BATCH_ROWS,
    SAMPLE_ROWS,
    Batch,
    Table,
    table_of_rows,
)

_SEPARATORS = ",;\t|"
_START_CHARACTERS = 130_000  # within the csv module's limit on a field
# MySQL and PHP write a quote inside quotes as \", where others double it.
_BACKSLASHED_QUOTE = re.compile(r'\\"[^",;|\t\n]')
# MovieLens separates by ::, which is too long for the csv module.
_DOUBLE_COLONS = re.compile(r"\w+::\w")

_READ_CSV = """
    read_csv(
        $path, delim = $separator, columns = $columns, quote = '"', escape = $escape,
        header = false, auto_detect = false, store_rejects = true, rejects_limit = 100000
    )
"""
# Harmless, however many fields they have: blanks and separators, a code fence, a count of rows.
# Once the limit on rejects is reached, a harmful row could hide behind them.
_FIRST_BAD_ROW = r"""
    SELECT line_byte_position, error_type, csv_line FROM reject_errors
    WHERE (SELECT count(*) FROM reject_errors) >= 100000 OR NOT regexp_full_match(
        csv_line, '(?i)[\s,;|`]*|\s*(\(\d+ rows?( affected)?\)|total( \w+)?:? [\d.,]+( \w+)?)\s*'
    )
    ORDER BY line_byte_position LIMIT 1
"""
_FAULTS = {
    "LINE SIZE OVER MAXIMUM": "is longer than 2 MB, as after a quote that is not closed",
    "MISSING COLUMNS": "has fewer fields than the header",
    "TOO MANY COLUMNS": "has more fields than the header",
    "UNQUOTED VALUE": "has a quote that is not closed at the end of its field",
}


@dataclass(frozen=True)
class _Dialect:
    separator: str
    escape: str
    header: HeaderRow
    lines_before_data: int
    first_rows: list[list[str]]


@contextmanager
def open_delimited(text: Iterator[str], roles: Roles) -> Iterator[Table]:
    start = ""
    while len(start) < _START_CHARACTERS and (lines := next(text, None)) is not None:
        start += lines
    if _DOUBLE_COLONS.match(start):
        start, text = start.replace("::", "\t"), (more.replace("::", "\t") for more in text)
    dialect = _find_dialect(start[:_START_CHARACTERS], roles)
    skipped = dialect.lines_before_data
    line_count, last_text = 0, "\n"

    def data() -> Iterator[bytes]:
        nonlocal line_count, last_text
        for last_text in filter(None, chain(start.split("\n", skipped)[skipped:], text)):
            line_count += last_text.count("\n")
            yield last_text.encode()

    with scratch_file(data()) as path:
        yield Table(
            dialect.header.names,
            read=lambda positions: _read(path, dialect, positions),
            sample=table_of_rows(dialect.header.names, dialect.first_rows).sample,
            rows=line_count,
            may_be_cut=not last_text.endswith("\n"),
        )


def _find_dialect(start: str, roles: Roles) -> _Dialect:
    dialects = [found for mark in _SEPARATORS if (found := _try_separator(start, mark, roles))]
    if not dialects:
        raise BadDataError("the file is empty; export it again.")
    best = max(dialects, key=lambda found: (found.header.known, found.header.rows_that_fit))
    if len(best.header.names) == 1:  # a last resort, since any title has spaces
        return _try_separator(start, " ", roles) or best
    return best


def _try_separator(start: str, separator: str, roles: Roles) -> _Dialect | None:
    escape = "\\" if _BACKSLASHED_QUOTE.search(start) else '"'
    reader = csv.reader(
        io.StringIO(start),
        delimiter=separator,
        skipinitialspace=True,
        escapechar="\\" if escape == "\\" else None,
    )
    rows, last_lines = [], [0]
    for row in islice(reader, SAMPLE_ROWS):
        rows.append(row)
        last_lines.append(reader.line_num)
    if len(start) == _START_CHARACTERS and len(rows) > 1:
        rows.pop()  # it may be cut
    header = HeaderRow.find(rows, roles)
    if header is None:
        return None
    before = header.rows_before_data
    return _Dialect(separator, escape, header, last_lines[before], rows[before:])


def _read(path: Path, dialect: _Dialect, positions: Sequence[int]) -> Iterator[Batch]:
    # The columns go by position, so nothing from the file ever becomes SQL.
    selection = ", ".join(f"c{position} AS r{role}" for role, position in enumerate(positions))
    parameters = {
        "path": str(path),
        "separator": dialect.separator,
        "escape": dialect.escape,
        "columns": {f"c{position}": "VARCHAR" for position in range(len(dialect.header.names))},
    }
    try:
        with scratch_database() as database:
            rows = database.sql(f"SELECT {selection} FROM {_READ_CSV}", params=parameters)
            for batch in rows.to_arrow_reader(BATCH_ROWS):
                yield batch.columns
            bad_row = database.execute(_FIRST_BAD_ROW).fetchone()
    except (duckdb.Error, OSError) as error:  # Arrow hands DuckDB's errors on as OSError
        cause = str(error).splitlines()[0]
        raise BadDataError(f"the file is not valid CSV ({cause}); export it again.") from None
    if bad_row:
        offset, fault, text = bad_row
        raise BadDataError(
            f"line {dialect.lines_before_data + _line_at(path, offset)} "
            f"{_FAULTS.get(fault, 'is not valid CSV')}: {text.strip()[:100]!r}. "
            "The file is damaged or cut short; mend that line, or export it again."
        )


def _line_at(path: Path, offset: int) -> int:
    """DuckDB counts rows, but an editor counts lines, and a quoted field may span several."""
    number = 0
    with path.open("rb") as file:
        for line in file:
            number += 1
            offset -= len(line)
            if offset <= 0 and line.strip():
                break
    return number
