"""Gathers the changes of every catalogue file."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gputide.models.errors import BadDataError
from gputide.models.events.item import ItemChange
from gputide.models.importing.catalogue.categories import read_categories
from gputide.models.importing.catalogue.fields import read_availability, read_prices, to_changes
from gputide.models.importing.columns.choice import Choice, has_values
from gputide.models.importing.columns.vocabulary import CATEGORY_ROLES
from gputide.models.importing.files.decode import ENCODING_ADVICE, UNREADABLE
from gputide.models.importing.formats.table import Table
from gputide.models.importing.reading import Reading
from gputide.models.importing.values.cells import first_where, matching
from gputide.models.importing.values.column import Column
from gputide.models.importing.values.ids import read_ids

_INHERITED = ("title", *CATEGORY_ROLES, "published", "status")
_is_total = matching(r"(?i)^((grand )?totals?|sum|summe|gesamt):?$")


class CatalogueReader:
    def __init__(self, reading: Reading, known_items: Callable[[], pa.Array]) -> None:
        self._reading = reading
        self._known_items = known_items
        self.changes: dict[str, ItemChange] = {}
        self.skipped: Counter[str] = Counter()

    def read_file(self, name: str, path: Path) -> None:
        self._reading.each_table(name, path, self._reading.options.item_roles, self._read_table)

    def _read_table(self, name: str, table: Table) -> None:
        choice = self._choose_columns(table)
        cells, headers = self._reading.cells(name, choice), choice.headers
        if choice.key("published") == "productonline":  # Magento's 2 means disabled
            cells["published"] = cells["published"].map(_two_as_no)
        is_product_id = choice.key("item").endswith("handle")
        _inherit(cells, cells["item" if is_product_id else "group"].distinct())
        has_id = ~cells["item"].is_missing() & ~cells["item"].where(_is_total)
        self.skipped["no item"] += int(np.count_nonzero(~has_id))
        cells = {role: column.take(has_id).used() for role, column in cells.items()}
        for role in ("title", *CATEGORY_ROLES):
            if text := first_where(matching(UNREADABLE)(cells[role].values), cells[role].values):
                raise BadDataError(
                    f"{text[:60]!r} in the column {headers[role]!r} {ENCODING_ADVICE}."
                )

        read = partial(read_ids, header=headers["item"], role="item", option="--item-columns")
        changes = to_changes(
            cells["item"].map(read).to_arrow().to_pylist(),
            cells["title"].to_arrow().to_pylist(),
            read_categories(cells, headers),
            self._prices(name, cells, choice),
            read_availability(cells, headers),
        )
        for change in changes:
            self._add(change, is_variant=is_product_id)

    def _add(self, change: ItemChange, is_variant: bool) -> None:
        """A later row wins, but a product is available while any of its variants is."""
        earlier = self.changes.setdefault(change["item_id"], change)
        if earlier is not change:
            self.skipped["duplicate"] += 1
            if is_variant and earlier.get("available"):
                change["available"] = True
            earlier.update(change)

    def _choose_columns(self, table: Table) -> Choice:
        choice = Choice(table, self._reading.options.item_roles)
        if len(candidates := choice.candidates("item")) > 1:
            matches = [self._count_known(choice.sample(position)) for position in candidates]
            if max(matches):
                choice.positions["item"] = candidates[matches.index(max(matches))]
        for role in choice.roles.vocabulary:
            choice.by_header(role, prefer=has_values)
        if any(key.endswith("handle") for key in choice.keys):
            choice.by_key("category2", "type")  # Shopify's. WooCommerce's is simple or variable.
            if choice.key("category") == "tags" and "category" not in choice.roles.named:
                del choice.positions["category"]  # beside a type, tags are no categories
        if "parent" in choice.positions:
            choice.by_key("own_id", "id")
            choice.by_key("own_sku", "sku")
        choice.require([] if "item" in choice.positions else ["item"])
        return choice

    def _count_known(self, sample: pa.Array) -> int:
        """A file with an ID and a SKU must be keyed by the one that the events use."""
        ids = pc.replace_substring_regex(sample, r"^'|\.0$", "")
        return int(pc.sum(pc.is_in(ids, self._known_items()), min_count=0).as_py())

    def _prices(self, name: str, cells: dict[str, Column], choice: Choice) -> list[float | None]:
        on_sale = cells["sale_price"].where(matching("[1-9]"))
        written = cells["price"].replaced(on_sale, cells["sale_price"])
        header = choice.headers.get("price") or choice.headers.get("sale_price", "")
        decimal, typed = self._reading.options.decimal, choice.table.has_typed_numbers
        prices = read_prices(written, header, decimal, typed)
        if (unread := prices.is_missing() & ~written.is_missing()).any():
            example = written.take(unread).to_arrow()[0].as_py()
            self._reading.note(
                f"{name}: prices left as they were, because the cell holds none, "
                f"such as {example[:40]!r}: {unread.sum():,}"
            )
        return list(prices.to_arrow().to_pylist())


def _two_as_no(cells: pa.Array) -> pa.Array:
    return pc.replace_substring(cells, "2", "0")


def _inherit(cells: dict[str, Column], group: Column) -> None:
    """A variant's row leaves out what it shares with its product."""
    for role in _INHERITED:
        cells[role] = cells[role].filled_from(group)
    if cells["parent"].is_empty:
        return
    # WooCommerce names the parent by its SKU, or as id:123.
    parents = pc.replace_substring_regex(cells["parent"].to_arrow(), "^id:", "")
    keys = (cells[role].to_arrow() for role in ("item", "own_sku", "own_id"))
    found = pc.coalesce(*(pc.index_in(parents, key, skip_nulls=True) for key in keys))
    parent_row = found.fill_null(-1).to_numpy()
    for role in _INHERITED:
        takes = cells[role].is_missing() & (parent_row >= 0)
        cells[role] = cells[role].replaced(takes, cells[role].take(parent_row))
