"""A column of times in any usual spelling, as instants.

One pattern splits each time into parts. A log has millions of distinct times but few distinct
dates, times of day and offsets, so Python can afford to read those.
"""

from datetime import UTC, datetime
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from gputide.models.errors import BadDataError
from gputide.models.importing.cells import blank_where, first_where, map_distinct
from gputide.models.importing.dates import read_clock_s, read_date, read_offset_s, settle_date_order
from gputide.models.importing.options import ImportOptions

_INSTANT = pa.timestamp("us", tz="UTC")
_WALL_CLOCK = pa.timestamp("us")
_US_PER_S = 1_000_000

# Outside these years a time is a placeholder or a slip, and one would upset all that counts back
# from the newest event.
_EARLIEST = datetime(1971, 1, 1, tzinfo=UTC)
_LATEST = datetime(2100, 1, 1, tzinfo=UTC)

# Seconds, milliseconds, microseconds or nanoseconds: since 2001, the length tells which.
_EPOCH = r"^(?P<whole>\d{9,10}|\d{13}|9\d{11}|\d{16}|\d{19})(?:[.,](?P<fraction>\d+))?$"
_SPREADSHEET_DAYS = r"^[3-6]\d{4}([.,]\d+)?$"
_SPREADSHEET_DAYS_TO_1970 = 25_569
_WRITTEN = (
    r"^(?P<date>\d{8}|.+?)"
    r"(?:(?:t|,? +(?:at )?|[_:])?(?P<clock>\d\d?:\d\d(?::\d\d)?|\d{6})(?:[.,](?P<fraction>\d+))?"
    r"[ \x{a0}\x{202f}]?(?P<half>[ap]\.?m\.?)? ?(?P<zone>[a-z]*(?:[+-][\d:]+)?)(?: \(.*\)| utc)?)?$"
)


def read_times(column: pa.ChunkedArray, header: str, options: ImportOptions) -> pa.ChunkedArray:
    """Nulls stay null; any other cell that is not a time is refused."""
    spellings = pc.unique(column).drop_null()
    text = pc.ascii_lower(spellings)
    times = pa.nulls(len(text), _INSTANT)
    for read in (_from_epoch, _from_spreadsheet_days, _from_written):
        times = pc.coalesce(times, read(blank_where(pc.is_valid(times), text), options))

    if value := first_where(pc.is_null(times), spellings):
        order = f" with --date-order {options.date_order}" if options.date_order else ""
        raise BadDataError(
            f"{value[:60]!r} in the column {header!r} cannot be read as a time{order}; write it "
            "like 2026-03-14T09:15:00Z, or choose another column with --columns time=HEADER."
        )
    is_absurd = pc.or_(pc.less(times, _EARLIEST), pc.greater_equal(times, _LATEST))
    if value := first_where(is_absurd, spellings):
        raise BadDataError(
            f"{value!r} in the column {header!r} is not in the years {_EARLIEST.year} to "
            f"{_LATEST.year - 1}; mend or remove its rows."
        )
    return pc.take(times, pc.index_in(column, spellings))


def _from_epoch(text: pa.Array, _: ImportOptions) -> pa.Array:
    whole, fraction = pc.extract_regex(text, _EPOCH).flatten()
    # Done on the digits, because a float would round close events into ties.
    short_by_a_digit = pc.is_in(pc.utf8_length(whole), pa.array([9, 12], pa.int32()))
    zero = pc.if_else(short_by_a_digit, "0", "")
    return _leading_digits(pc.binary_join_element_wise(zero, whole, fraction, ""), 16).cast(
        _INSTANT
    )


def _from_spreadsheet_days(text: pa.Array, options: ImportOptions) -> pa.Array:
    text = blank_where(pc.invert(pc.match_substring_regex(text, _SPREADSHEET_DAYS)), text)
    days = pc.replace_substring(text, ",", ".").cast(pa.float64())
    seconds = pc.round(pc.multiply(pc.subtract(days, _SPREADSHEET_DAYS_TO_1970), 86_400))
    return _in_zone(pc.multiply(seconds.cast(pa.int64()), _US_PER_S), options.timezone)


def _from_written(text: pa.Array, options: ImportOptions) -> pa.Array:
    date, clock, fraction, half, zone = pc.extract_regex(text, _WRITTEN).flatten()
    order = options.date_order or settle_date_order(pc.unique(date).drop_null().to_pylist())
    midnight = map_distinct(date, partial(read_date, order=order), pa.date32())
    clock_s = map_distinct(pc.binary_join_element_wise(clock, half, " "), read_clock_s, pa.int64())
    wall_us = pc.add(
        midnight.cast(_WALL_CLOCK).cast(pa.int64()),
        pc.add(pc.multiply(clock_s, _US_PER_S), _leading_digits(fraction, 6)),
    )
    offset_us = pc.multiply(map_distinct(zone, read_offset_s, pa.int64()), _US_PER_S)
    return pc.if_else(
        pc.equal(zone, ""),
        _in_zone(wall_us, options.timezone),
        pc.subtract(wall_us, offset_us).cast(_INSTANT),
    )


def _leading_digits(digits: pa.Array, count: int) -> pa.Array:
    padded = pc.utf8_rpad(digits, width=count, padding="0")
    return pc.utf8_slice_codeunits(padded, 0, count).cast(pa.int64())


def _in_zone(wall_us: pa.Array, timezone: str) -> pa.Array:
    """An hour that daylight saving repeats is taken as its first; one it skips, as its end."""
    wall = wall_us.cast(_WALL_CLOCK)
    local = pc.assume_timezone(wall, timezone, ambiguous="earliest", nonexistent="latest")
    return local.cast(_INSTANT)
