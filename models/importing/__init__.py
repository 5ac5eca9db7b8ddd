"""A shop's exports, turned into stored events.

Each file goes through `unpack` (bytes), `decode` (text), `delimited` (columns, chosen by `roles`)
and `rows` (events).
"""

from gputide.models.importing.importer import import_events, read_events
from gputide.models.importing.options import ImportOptions, parse_columns
from gputide.models.importing.report import ImportReport

__all__ = ["ImportOptions", "ImportReport", "import_events", "parse_columns", "read_events"]
