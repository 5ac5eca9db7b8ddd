"""The conventions of the UCI Online Retail export, which would misread another shop's file."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from gputide.models.importing.cells import map_distinct, sign
from gputide.models.importing.roles import header_key

# Postage, carriage, fees, discounts, samples, manual entries and vouchers.
_NOT_A_PRODUCT = r"^(?i:POST|DOT|C2|BANK CHARGES|AMAZONFEE|CRUK|B|D|S|M|PADS|gift_0001_\d+)$"


def is_online_retail(headers: Mapping[str, str]) -> bool:
    item, order = (header_key(headers.get(role, "")) for role in ("item", "order"))
    return item == "stockcode" and order in ("invoiceno", "invoice")


def is_cancellation(invoices: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.match_substring_regex(invoices, r"^[Cc]\d{6}$")


def is_not_a_product(stock_codes: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.match_substring_regex(stock_codes, _NOT_A_PRODUCT)


def is_stock_adjustment(prices: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.less_equal(map_distinct(prices, sign, pa.int8()), 0)
