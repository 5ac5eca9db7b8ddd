"""Whole columns of text: tidying them, and reading ids and numbers from them."""

import re
import unicodedata
from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from gputide.models.errors import BadDataError
from gputide.models.events.event import MAX_ID_LENGTH

_MISSING = [
    *("", "-", "--", "\u2013", "\u2014", "?", "\\n", "na", "n/a", "<na>", "nan", "nat", "nil"),
    *("none", "(none)", "null", "(null)", "undefined", "(not set)", "(blank)"),
    *("#n/a", "#ref!", "#value!", "#name?", "#div/0!", "#num!", "#null!"),
    *("0000-00-00", "0000-00-00 00:00:00"),
]

_NUMBER = re.compile(r"\d[\d.,]*")
_MINUS = re.compile(r"^\D*[-\u2212(]|[-\u2212]$")


def tidy(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Trims each cell, and turns the spellings of "missing" into nulls."""
    column = pc.utf8_trim_whitespace(column)
    return blank_where(pc.is_in(pc.ascii_lower(column), pa.array(_MISSING)), column)


def blank_where(mask: pa.ChunkedArray, column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.if_else(mask, pa.scalar(None, column.type), column)


def first_where(mask: pa.ChunkedArray, column: pa.ChunkedArray) -> str | None:
    row = pc.index(mask, True).as_py()
    return None if row < 0 else str(column[row].as_py())


def map_distinct(
    column: pa.ChunkedArray, read: Callable[[str], object], result: pa.DataType
) -> pa.ChunkedArray:
    """Calls Python once for each distinct value, rather than for each row. Nulls stay."""
    distinct = pc.unique(column).drop_null()
    values = pa.array([read(value) for value in distinct.to_pylist()], result)
    return pc.take(values, pc.index_in(column, distinct))


def fill_from_group(column: pa.ChunkedArray, group: pa.ChunkedArray) -> pa.ChunkedArray:
    """Each null takes the first value that its group has."""
    is_donor = pc.and_(pc.is_valid(column), pc.is_valid(group))
    if column.null_count == 0 or not pc.any(is_donor).as_py():
        return column
    donor = pc.index_in(group, group.filter(is_donor))
    return pc.coalesce(column, column.filter(is_donor).take(donor))


def sign(number: str) -> int | None:
    """Of a number however it is written: `-4,90`, `(2)`, `2-`, `$0.00`. None if it is none."""
    number = unicodedata.normalize("NFKC", number)
    digits = _NUMBER.search(number)
    if digits is None:
        return None
    if not digits[0].strip("0.,"):
        return 0
    return -1 if _MINUS.search(number) else 1


def read_ids(column: pa.ChunkedArray, header: str, role: str) -> pa.ChunkedArray:
    """Ids stay text, but lose what spreadsheets and data frames add: `="00417"`, `17850.0`."""
    distinct = pc.unique(column).drop_null()
    ids = pc.replace_substring_regex(distinct, r'^="(.+)"$', r"\1")
    if pc.all(pc.match_substring_regex(ids, r"^-?\d+(\.0|,0)?$")).as_py():
        ids = pc.replace_substring_regex(ids, r"[.,]0$", "")
    _check_ids(ids, header, role)
    return column if ids.equals(distinct) else pc.take(ids, pc.index_in(column, distinct))


def _check_ids(ids: pa.Array, header: str, role: str) -> None:
    another_column = f"mend it, or choose another column with --columns {role}=HEADER"
    faults = {
        f"is longer than an id's {MAX_ID_LENGTH} characters; {another_column}": (
            pc.greater(pc.utf8_length(ids), MAX_ID_LENGTH)
        ),
        f"has a line break or control character, which no id may; {another_column}": (
            pc.match_substring_regex(ids, r"[\x00-\x1f]")
        ),
        "is an id that lost its last digits as a number; export that column as text": (
            pc.match_substring_regex(ids, r"^\d([.,]\d+)?[eE]\+\d+$")
        ),
    }
    for fault, mask in faults.items():
        if value := first_where(mask, ids):
            raise BadDataError(f"{value[:60]!r} in the column {header!r} {fault}.")
