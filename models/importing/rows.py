"""Which rows of a file are events, and why the others are not."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gputide.models.events.schema import EVENT_SCHEMA
from gputide.models.events.shopper import SESSION_PREFIX
from gputide.models.importing import online_retail
from gputide.models.importing.cells import fill_from_group, map_distinct, read_ids, sign, tidy
from gputide.models.importing.meanings import event_type, means_cancelled
from gputide.models.importing.options import ImportOptions
from gputide.models.importing.roles import ROLES
from gputide.models.importing.times import read_times

OTHER_TYPE = "other event type"


def to_events(
    cells: pa.Table, headers: Mapping[str, str], options: ImportOptions
) -> tuple[pa.Table, Counter[str]]:
    """From text columns named by role, the events in the rows' order and the count of the rest."""
    rows = _data_rows(cells, headers)
    if "date" in headers:
        rows = _join_dates_and_times(rows)
    rows = _complete_orders(rows)
    rows = rows.append_column("meaning", _event_types(rows, headers))
    skipped: Counter[str] = Counter()
    keep = pa.scalar(True)
    for reason, applies in _reasons_to_skip(rows, headers):
        applies = pc.and_(keep, pc.fill_null(applies, False))
        skipped[reason] += pc.sum(applies, min_count=0).as_py()
        keep = pc.and_not(keep, applies)

    # Only now are values read, so that a row of totals or units can't get the file refused.
    rows = rows.filter(keep)
    user, session, item, order = (
        read_ids(rows[role], headers.get(role, ""), role)
        for role in ("user", "session", "item", "order")
    )
    stand_in = pc.binary_join_element_wise(SESSION_PREFIX, session, "")
    shopper = pc.coalesce(fill_from_group(user, session), stand_in)
    times = read_times(rows["time"], headers["time"], options)
    events = pa.table([shopper, item, times, rows["meaning"], order], schema=EVENT_SCHEMA)

    distinct = _one_line_per_order_and_item(events)
    skipped["duplicate"] = events.num_rows - distinct.num_rows
    return distinct, skipped


def _data_rows(cells: pa.Table, headers: Mapping[str, str]) -> pa.Table:
    """Tidy cells for every role, without blank rows and the headers of joined files."""
    absent = pa.nulls(cells.num_rows, pa.string())
    rows = pa.table({role: tidy(cells[role]) if role in headers else absent for role in ROLES})
    is_blank = reduce(pc.and_, [pc.is_null(rows[role]) for role in headers])
    is_header = pc.and_(*(pc.equal(rows[role], headers[role]) for role in ("item", "time")))
    return rows.filter(pc.invert(pc.or_(is_blank, pc.fill_null(is_header, False))))


def _join_dates_and_times(rows: pa.Table) -> pa.Table:
    """For a file that has the date in one column and the time of day in another."""
    is_time_of_day = pc.match_substring_regex(rows["time"], r"^\d\d?:\d\d")
    joined = pc.binary_join_element_wise(rows["date"], rows["time"], " ")
    times = pc.coalesce(pc.if_else(is_time_of_day, joined, rows["time"]), rows["date"])
    return rows.drop_columns("time").append_column("time", times)


def _complete_orders(rows: pa.Table) -> pa.Table:
    """Shopify, among others, writes an order's own fields on its first line only."""
    columns = dict(zip(rows.column_names, rows.columns, strict=True))
    for role in ("status", "cancelled"):
        columns[role] = fill_from_group(rows[role], rows["order"])
    if rows["time"].null_count:
        is_later_line = pc.is_null(rows["time"])
        for role in ("user", "session", "time", "type"):
            filled = fill_from_group(rows[role], rows["order"])
            columns[role] = pc.if_else(is_later_line, filled, rows[role])
    return pa.table(columns)


def _event_types(rows: pa.Table, headers: Mapping[str, str]) -> pa.ChunkedArray:
    lists_orders = "type" not in headers and bool(headers.keys() & {"order", "quantity", "price"})
    words = pc.fill_null(rows["type"], "purchase" if lists_orders else "view")
    return map_distinct(words, event_type, pa.string())


def _reasons_to_skip(
    rows: pa.Table, headers: Mapping[str, str]
) -> Iterator[tuple[str, pa.ChunkedArray]]:
    """A row is counted under the first reason that applies to it."""
    is_online_retail = online_retail.is_online_retail(headers)
    yield "cancelled", pc.is_valid(rows["cancelled"])
    yield "cancelled", map_distinct(rows["status"], means_cancelled, pa.bool_())
    yield "cancelled", map_distinct(rows["type"], means_cancelled, pa.bool_())
    if is_online_retail:
        yield "cancelled", online_retail.is_cancellation(rows["order"])
    yield "no shopper", pc.and_(pc.is_null(rows["user"]), pc.is_null(rows["session"]))
    yield "no item", pc.is_null(rows["item"])
    yield "no time", pc.is_null(rows["time"])
    yield OTHER_TYPE, pc.is_null(rows["meaning"])
    none_bought = pc.less_equal(map_distinct(rows["quantity"], sign, pa.int8()), 0)
    yield "cancelled", pc.and_(none_bought, pc.equal(rows["meaning"], "purchase"))
    if is_online_retail:
        yield "not a product", online_retail.is_not_a_product(rows["item"])
        yield "no price", online_retail.is_stock_adjustment(rows["price"])


def _one_line_per_order_and_item(events: pa.Table) -> pa.Table:
    """An item rung up twice in one order was still bought once. Other repeats are real."""
    is_order_line = pc.and_(pc.is_valid(events["order_id"]), pc.equal(events["type"], "purchase"))
    lines = events.append_column("row", pa.array(np.arange(events.num_rows))).filter(is_order_line)
    firsts = lines.group_by(["user_id", "order_id", "item_id"]).aggregate([("row", "min")])
    keep = np.array(pc.invert(is_order_line), dtype=bool)
    keep[firsts["row_min"].to_numpy()] = True
    return events.filter(pa.array(keep))
