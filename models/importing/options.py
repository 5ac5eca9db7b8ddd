"""What the user can say about a file that the file doesn't say itself."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from gputide.models.errors import BadDataError
from gputide.models.importing.roles import ROLES

DateOrder = Literal["dmy", "mdy"]


@dataclass(frozen=True)
class ImportOptions:
    columns: Mapping[str, str] = field(default_factory=dict)
    """From role to header. An empty header leaves the role unfilled."""
    date_order: DateOrder | None = None
    timezone: str = "UTC"
    """Of the times that have no offset."""
    format: Literal["table", "sequences"] = "table"

    def __post_init__(self) -> None:
        for role in self.columns:
            if role not in ROLES:
                raise BadDataError(f"--columns has no role {role!r}; use {', '.join(ROLES)}.")
        if self.date_order not in (None, "dmy", "mdy"):
            raise BadDataError(f"--date-order is {self.date_order!r}; use dmy or mdy.")
        try:
            pc.assume_timezone(pa.array([0], pa.timestamp("us")), self.timezone)
        except pa.ArrowInvalid:
            raise BadDataError(
                f"--timezone is {self.timezone!r}, which is no known time zone; "
                "use a name such as Europe/London or UTC."
            ) from None


def parse_columns(text: str) -> dict[str, str]:
    """Reads `user=A,item=B,time=C`. A header may hold commas."""
    columns: dict[str, str] = {}
    if not text.strip():
        return columns
    for pair in re.split(r",(?=\s*\w+\s*=)", text.rstrip(", ")):
        role, equals, header = (part.strip() for part in pair.partition("="))
        if not equals:
            raise BadDataError(
                f"--columns has {pair!r}, which is not ROLE=HEADER; write it like "
                "user=Customer,item=SKU,time=Date."
            )
        if role.lower() in columns:
            raise BadDataError(f"--columns names the role {role!r} twice; keep one.")
        columns[role.lower()] = header
    return columns
