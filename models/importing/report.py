"""What an import tells the user."""

from collections import Counter
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc


@dataclass(frozen=True)
class ImportReport:
    """`users`, `items`, `first` and `last` cover the files' events, whether new or not."""

    imported: int
    skipped: int
    skipped_by_reason: dict[str, int]
    users: int
    items: int
    first: str | None
    last: str | None
    columns: dict[str, dict[str, str]]
    """For each file, the header chosen for each role."""


def summarise(
    events: pa.Table, skipped: Counter[str], columns: dict[str, dict[str, str]]
) -> ImportReport:
    span = pc.min_max(events["timestamp"])
    return ImportReport(
        imported=events.num_rows,
        skipped=skipped.total(),
        skipped_by_reason=dict((+skipped).most_common()),
        users=pc.count_distinct(events["user_id"]).as_py(),
        items=pc.count_distinct(events["item_id"]).as_py(),
        first=_iso_8601(span["min"]),
        last=_iso_8601(span["max"]),
        columns=columns,
    )


def _iso_8601(time: pa.TimestampScalar) -> str | None:
    return f"{time.as_py():%Y-%m-%dT%H:%M:%SZ}" if time.is_valid else None
