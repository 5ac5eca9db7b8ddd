"""Reads all the files first, and only then stores their events."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from gputide.models.errors import BadDataError
from gputide.models.events.archive import add_events
from gputide.models.events.overlap import without_known
from gputide.models.events.schema import EVENT_SCHEMA
from gputide.models.events.store import EventStore
from gputide.models.importing.decode import decode
from gputide.models.importing.delimited import read_delimited
from gputide.models.importing.options import ImportOptions
from gputide.models.importing.report import ImportReport, summarise
from gputide.models.importing.rows import OTHER_TYPE, to_events
from gputide.models.importing.sequences import read_sequences
from gputide.models.importing.unpack import unpack

_ALREADY_IMPORTED = "already imported"


def import_events(
    paths: Sequence[Path], store: EventStore | None, options: ImportOptions
) -> ImportReport:
    """Stores the files' new events, all or none. Without a store it is a dry run."""
    events, report = read_events(paths, options)
    if store is None:
        return report
    new = add_events(store, events)
    skipped = Counter(report.skipped_by_reason) + Counter({_ALREADY_IMPORTED: len(events) - new})
    return replace(report, imported=new, skipped=skipped.total(), skipped_by_reason=dict(skipped))


def read_events(paths: Sequence[Path], options: ImportOptions) -> tuple[pa.Table, ImportReport]:
    """The files' events, sorted by time. Ties keep the order of the files and of their rows."""
    events = EVENT_SCHEMA.empty_table()
    skipped: Counter[str] = Counter()
    columns: dict[str, dict[str, str]] = {}
    for path in paths:
        try:
            if options.format == "sequences":
                found, reasons = read_sequences(decode(unpack(path))), Counter[str]()
            else:
                cells, columns[str(path)] = read_delimited(decode(unpack(path)), options.columns)
                found, reasons = to_events(cells, columns[str(path)], options)
        except BadDataError as error:
            raise BadDataError(f"{path}: {error}") from None
        new = without_known(found, events)
        events = pa.concat_tables([events, new])
        skipped += reasons + Counter({_ALREADY_IMPORTED: len(found) - len(new)})
    if events.num_rows == 0:
        raise BadDataError(f"{', '.join(map(str, paths))}: {_why_no_events(skipped)}")
    return events.sort_by("timestamp"), summarise(events, skipped, columns)


def _why_no_events(skipped: Counter[str]) -> str:
    if not skipped:
        return "there are no rows of events; check the export's date range."
    reasons = ", ".join(f"{reason}: {count}" for reason, count in skipped.most_common())
    advice = "name the right columns with --columns user=A,item=B,time=C"
    if OTHER_TYPE in skipped:
        advice = "types must mean view, cart or purchase; to ignore them, pass --columns type="
    return f"every row was skipped ({reasons}); {advice}"
