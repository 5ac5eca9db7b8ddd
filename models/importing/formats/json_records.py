"""JSON Lines, a JSON array, or an object around such an array."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from gputide.models.errors import BadDataError
from gputide.models.importing.files.scratch import scratch_file
from gputide.models.importing.formats.duck import scratch_database
from gputide.models.importing.formats.nested import FieldPath, table_of_records
from gputide.models.importing.formats.table import Table

# A comment or a code fence. No line of JSON can begin so, since a string holds no line break.
REMARK = re.compile(r"^[ \t]*(//|#|```).*", re.MULTILINE)

_BATCH_RECORDS = 50_000
_USUAL_LARGEST_RECORD_BYTES = 1 << 24
_DUCKDB_LARGEST_RECORD_BYTES = 1 << 30
_RECORDS = "read_json_objects($path, format = $format, maximum_object_size = $largest)"
_SHAPES = f"""
    SELECT json_structure(json) AS shape, count(*) FROM {_RECORDS} GROUP BY shape ORDER BY shape
"""

# The shape of a value: a dict for an object, a list of one shape for an array, a string otherwise.
Shape = Any


@contextmanager
def open_json(text: Iterator[str]) -> Iterator[Table]:
    with scratch_file(_without_remarks(lines).encode() for lines in text) as path:
        _drop_trailing_comma(path)
        source = _source(path)
        with _damage_explained(), scratch_database() as database:
            shapes = database.execute(_SHAPES, source).fetchall()
        shape: Shape = {}
        for one, _ in shapes:
            if not isinstance(parsed := json.loads(one), dict):
                raise BadDataError(
                    'a record is not a JSON object; write each like {"user_id": "a", ...}.'
                )
            shape = _merge(shape, parsed)

        def read_records(paths: Sequence[FieldPath]) -> Iterator[pa.StructArray]:
            parameters = {**source, "shape": json.dumps(_as_text(shape, paths))}
            with _damage_explained(), scratch_database() as database:
                query = f"SELECT json_transform(json, $shape) FROM {_RECORDS}"
                for batch in database.sql(query, params=parameters).to_arrow_reader(_BATCH_RECORDS):
                    yield batch.column(0)

        yield table_of_records(list(_paths(shape)), read_records, sum(n for _, n in shapes))


def _without_remarks(lines: str) -> str:
    return REMARK.sub("", lines) if "//" in lines or "#" in lines or "`" in lines else lines


def _drop_trailing_comma(path: Path) -> None:
    """DuckDB forgives one anywhere but after an array's last record."""
    with path.open("r+b") as file:
        start = file.seek(max(0, path.stat().st_size - 100))
        if comma := re.search(rb",\s*\]\s*$", file.read()):
            file.seek(start + comma.start())
            file.write(b" ")


def _source(path: Path) -> dict[str, object]:
    with path.open("rb") as file:
        start = file.read(1 << 20).lstrip()
    largest = _USUAL_LARGEST_RECORD_BYTES
    if start.startswith(b"["):
        layout = "array"
    elif re.match(rb"\{.*\}\s*\n\s*\{", start):
        layout = "newline_delimited"
    else:
        layout = "unstructured"
        largest = min(largest + path.stat().st_size, _DUCKDB_LARGEST_RECORD_BYTES)
    return {"path": str(path), "format": layout, "largest": largest}


@contextmanager
def _damage_explained() -> Iterator[None]:
    try:
        yield
    except (duckdb.Error, OSError) as error:  # Arrow hands DuckDB's errors on as OSError
        cause = re.sub(
            r'^.*?Error: | in file ".*?"|\. (Try|Did you).*', "", str(error).split("\n")[0]
        )
        raise BadDataError(
            f"the JSON is damaged or cut short ({cause.rstrip('. ')}); mend it, or export it again."
        ) from None


def _merge(one: Shape, other: Shape) -> Shape:
    """Exports leave out null fields, so a key may first appear in the last record."""
    if isinstance(one, dict) and isinstance(other, dict):
        return {key: _merge(one.get(key), other.get(key)) for key in one | other}
    if isinstance(one, list) and isinstance(other, list):
        return [_merge(one[0], other[0])]
    # A field that is sometimes a list and sometimes one value is read as its JSON text.
    if {_kind(one), _kind(other)} == {"list", "value"}:
        return "VARCHAR"
    return max(one, other, key=lambda shape: ["null", "value", "list", "dict"].index(_kind(shape)))


def _kind(shape: Shape) -> str:
    if isinstance(shape, dict | list):
        return type(shape).__name__
    return "null" if shape in (None, "NULL") else "value"


def _paths(shape: Shape, above: FieldPath = ()) -> Iterator[FieldPath]:
    if isinstance(shape, list):
        yield from _paths(shape[0], above)
    elif isinstance(shape, dict):
        for key, inner in shape.items():
            if key:
                yield from _paths(inner, (*above, key))
    else:
        yield above


def _as_text(shape: Shape, paths: Sequence[FieldPath]) -> Shape:
    """The part of the shape that holds these paths, with text for every value."""
    if isinstance(shape, list):
        return [_as_text(shape[0], paths)]
    if isinstance(shape, dict):
        keys = dict.fromkeys(path[0] for path in paths)
        return {k: _as_text(shape[k], [path[1:] for path in paths if path[0] == k]) for k in keys}
    return "VARCHAR"
