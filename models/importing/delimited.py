"""The cells of a CSV file, or of one with another separator."""

import csv
import io
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import duckdb
import pyarrow as pa

from gputide.models.errors import BadDataError, ModelsError
from gputide.models.events.duck import scratch_database
from gputide.models.importing.roles import check_roles, match_roles, missing_roles
from gputide.models.importing.truncation import check_last_cell

_SEPARATORS = ",;\t|"
_HEADER_SEARCH_CHARACTERS = 1 << 16
_HEADER_SEARCH_ROWS = 50

_READ_CSV = """
    read_csv(
        $path, delim = $separator, columns = $columns, quote = '"', escape = '"',
        header = false, auto_detect = false, store_rejects = true
    )
"""
# A line of nothing but blanks and separators is harmless, however many fields it has.
_FIRST_BAD_ROW = r"""
    SELECT line_byte_position, error_type, csv_line FROM reject_errors
    WHERE NOT regexp_full_match(csv_line, '[\s,;|]*') ORDER BY line_byte_position LIMIT 1
"""
_FAULTS = {
    "MISSING COLUMNS": "has fewer fields than the header",
    "TOO MANY COLUMNS": "has more fields than the header",
    "UNQUOTED VALUE": "has a quote that is not closed at the end of its field",
}


@dataclass(frozen=True)
class _Header:
    separator: str
    names: list[str]
    roles: dict[str, int]
    last_line: int


def read_delimited(
    text: Iterator[str], named: Mapping[str, str]
) -> tuple[pa.Table, dict[str, str]]:
    """A column of text for each role that the file fills, and the header that each came from."""
    start = ""
    while len(start) < _HEADER_SEARCH_CHARACTERS and (lines := next(text, None)) is not None:
        start += lines
    header = _find_header(start[:_HEADER_SEARCH_CHARACTERS], named)
    first_rows = "".join(start.split("\n", header.last_line)[header.last_line :])
    try:
        with tempfile.TemporaryDirectory(prefix="gputide-") as folder:
            rows = Path(folder, "rows.csv")
            ends_with_line_break = _write(chain([first_rows], text), rows)
            cells = _read_cells(rows, header)
    except OSError as error:
        raise ModelsError(
            f"cannot unpack into {tempfile.gettempdir()} ({error}); make room there, or set TMPDIR."
        ) from error
    for role, position in header.roles.items():
        if position == len(header.names) - 1 and not ends_with_line_break:
            check_last_cell(cells[role], role)
    return cells, {role: header.names[position] for role, position in header.roles.items()}


def _find_header(start: str, named: Mapping[str, str]) -> _Header:
    """The first row that names all the needed columns: those above it are titles."""
    rows = [row for separator in _SEPARATORS for row in _first_rows(start, separator, named)]
    if not rows:
        raise BadDataError("the file is empty; export it again.")
    usable = [row for row in rows if not missing_roles(row.roles, named)]
    if usable:
        header = min(usable, key=lambda row: row.last_line)
    else:
        header = max(rows, key=lambda row: (len(row.roles), len(row.names)))
    check_roles(header.names, header.roles, named)
    return header


def _first_rows(start: str, separator: str, named: Mapping[str, str]) -> Iterator[_Header]:
    reader = csv.reader(io.StringIO(start), delimiter=separator, skipinitialspace=True)
    for row in islice(reader, _HEADER_SEARCH_ROWS):
        names = [name.strip() for name in row]
        if any(names):
            yield _Header(separator, names, match_roles(names, named), reader.line_num)


def _write(text: Iterable[str], path: Path) -> bool:
    """Returns whether the text ends with a line break."""
    last = "\n"
    with path.open("w", encoding="utf-8") as file:
        for last in filter(None, text):
            file.write(last)
    return last.endswith("\n")


def _read_cells(rows: Path, header: _Header) -> pa.Table:
    # The columns go by position, so nothing from the file ever becomes SQL.
    selection = ", ".join(f'c{position} AS "{role}"' for role, position in header.roles.items())
    parameters = {
        "path": str(rows),
        "separator": header.separator,
        "columns": {f"c{position}": "VARCHAR" for position in range(len(header.names))},
    }
    try:
        with scratch_database() as database:
            query = f"SELECT {selection} FROM {_READ_CSV}"
            cells = database.sql(query, params=parameters).to_arrow_table()
            bad_row = database.execute(_FIRST_BAD_ROW).fetchone()
    except duckdb.InvalidInputException as error:
        cause = str(error).splitlines()[0]
        raise BadDataError(f"the file is not valid CSV ({cause}); export it again.") from None
    if bad_row:
        offset, fault, text = bad_row
        raise BadDataError(
            f"line {header.last_line + _line_at(rows, offset)} "
            f"{_FAULTS.get(fault, 'is not valid CSV')}: {text.strip()[:100]!r}. "
            "The file is damaged or cut short; mend that line, or export it again."
        )
    return cells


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
