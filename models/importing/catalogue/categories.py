"""Lists and paths of categories. Each level of a path counts as a category of its own."""

import re
from collections.abc import Mapping

import pyarrow.compute as pc

from gputide.models.events.event import MAX_ID_LENGTH
from gputide.models.importing.columns.headers import header_keys
from gputide.models.importing.columns.vocabulary import CATEGORY_ROLES
from gputide.models.importing.values.column import Column

_MOST_CATEGORIES = 100
# Google's and Shopify's taxonomy has names such as "Food, Beverages & Tobacco".
_TAXONOMIES = {"googleproductcategory", "productcategory", "producttype"}
# What Magento and WooCommerce call a product's type.
_KINDS = {"simple", "configurable", "variable", "variation", "grouped", "bundle", "virtual"}
_QUOTED = re.compile(r"""(?:^|(?<=[\[{,]))\s*(?:"([^"]*)"|'([^']*)')\s*(?=[\]},]|$)""")


def read_categories(
    cells: Mapping[str, Column], headers: Mapping[str, str]
) -> list[tuple[str, ...]]:
    """For each row, those of all the category columns."""
    found: list[tuple[str, ...]] = [()] * len(cells["category"])
    for role in CATEGORY_ROLES:
        if role in headers:
            column = cells[role].distinct()
            if _KINDS.issuperset(column.values.drop_null().to_pylist()):
                continue
            separators = _separators(column, headers[role])
            names = [_split(cell or "", separators) for cell in column.values.to_pylist()]
            found = [row + names[code] for row, code in zip(found, column.codes, strict=True)]
    return [tuple(dict.fromkeys(row))[:_MOST_CATEGORIES] for row in found]


def _separators(column: Column, header: str) -> re.Pattern[str]:
    def has(pattern: str) -> bool:
        return bool(pc.any(pc.match_substring_regex(column.values, pattern)).as_py())

    keys = header_keys(header)
    separators = [r"[|>\u203a»\n]", ";", " / "]
    if not has(r"[|;]") and not (_TAXONOMIES.intersection(keys) and has(">")):
        separators.append(r"(?<!\\),")  # WooCommerce writes a comma within a name as \,
    if "categorycode" in keys:
        separators.append(r"\.")  # REES46's electronics.smartphone
    if has("^Default Category/"):
        separators.append("/")  # Magento's paths
    if header.strip().lower().endswith(":token_seq") and not has("[,|]"):
        separators.append(" ")  # RecBole's lists
    return re.compile("|".join(separators))


def _split(cell: str, separators: re.Pattern[str]) -> tuple[str, ...]:
    cell = cell.replace("&gt;", ">").replace("&amp;", "&")
    if quoted := _QUOTED.findall(cell):  # a list as JSON, Python or SQL prints it
        names = [name for pair in quoted for name in "".join(pair).split(">")]
    else:
        names = separators.split(cell[1:-1] if cell[:1] + cell[-1:] in ("[]", "{}") else cell)
    tidy = (" ".join(name.replace("\\,", ",").split())[:MAX_ID_LENGTH] for name in names)
    return tuple(filter(None, tidy))
