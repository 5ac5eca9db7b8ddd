"""The catalogue's fields, read from the cells of each row."""

import re
from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from gputide.models.errors import BadDataError
from gputide.models.events.item import ItemChange
from gputide.models.importing.formats.nested import LIST_SEPARATOR
from gputide.models.importing.values.cells import map_distinct
from gputide.models.importing.values.column import Column
from gputide.models.importing.values.meanings import yes_or_no
from gputide.models.importing.values.numbers import DecimalMark, read_price, settle_decimal_mark

_MOST_TITLE_CHARACTERS = 1000
_CONTROL = re.compile(r"\x1b\[[\d;]*m|[\x00-\x1f]")


def to_changes(
    ids: Sequence[str],
    titles: Sequence[str | None],
    categories: Sequence[tuple[str, ...]],
    prices: Sequence[float | None],
    available: Sequence[bool | None],
) -> list[ItemChange]:
    """A blank cell changes nothing."""
    changes = []
    for item_id, title, names, price, in_stock in zip(
        ids, titles, categories, prices, available, strict=True
    ):
        change = ItemChange(item_id=item_id)
        if title:
            change["title"] = " ".join(_CONTROL.sub(" ", title).split())[:_MOST_TITLE_CHARACTERS]
        if names:
            change["categories"] = names
        if price is not None:
            change["price"] = price
        if in_stock is not None:
            change["available"] = in_stock
        changes.append(change)
    return changes


def read_prices(column: Column, header: str, mark: DecimalMark | None, typed: bool) -> Column:
    """Missing where a cell holds no price."""
    column = column.distinct().map(_first_variant)
    settled = mark or settle_decimal_mark(column.values.drop_null().to_pylist(), header, typed)
    return column.map(
        lambda cells: map_distinct(cells, lambda cell: read_price(cell, settled), pa.float64())
    )


def read_availability(cells: Mapping[str, Column], headers: Mapping[str, str]) -> list[bool | None]:
    """An unpublished item is unavailable. Otherwise a flag wins over a count of stock."""

    def flags(role: str) -> list[bool | None]:
        column = cells[role].distinct()
        words = column.values.to_pylist()
        meanings = [word and _any_variant(word) for word in words]
        for word, meaning in zip(words, meanings, strict=True):
            if word and meaning is None and role in ("available", "sold_out", "stock"):
                raise BadDataError(
                    f"{word[:60]!r} in the column {headers[role]!r} does not say whether the item "
                    "is available; write yes, no or a quantity, or leave the column out with "
                    f"--item-columns {role}="
                )
        return [meanings[code] for code in column.codes]

    # Shopify goes on selling an item whose stock nothing tracks.
    is_untracked = cells["tracker"].is_missing() & ("tracker" in headers)
    roles = ("published", "status", "available", "sold_out", "stock", "backorders")
    found: list[bool | None] = []
    for untracked, published, status, flag, sold_out, stock, backorders in zip(
        is_untracked.tolist(), *map(flags, roles), strict=True
    ):
        if published is False or status is False or sold_out:
            found.append(False)
        elif flag is not None:
            found.append(flag)
        elif stock is not None:
            found.append(bool(stock or backorders or untracked))
        else:
            found.append(True if published or status or sold_out is False else None)
    return found


def _first_variant(cells: pa.Array) -> pa.Array:
    """In a nested record, a product's cell lists the values of all its variants."""
    return pc.list_element(pc.split_pattern(cells, LIST_SEPARATOR), 0)


def _any_variant(cell: str) -> bool | None:
    meanings = {yes_or_no(word) for word in cell.split(LIST_SEPARATOR)} - {None}
    return any(meanings) if meanings else None
