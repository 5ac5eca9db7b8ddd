"""The conventions of the UCI Online Retail export, which would misread another shop's file."""

from collections.abc import Mapping

from gputide.models.importing.columns.headers import header_key
from gputide.models.importing.values.cells import matching

is_cancellation = matching(r"^[Cc]\d{6}$")
# Postage, carriage, fees, discounts, samples, manual entries and vouchers.
is_not_a_product = matching(
    r"^(?i:POST|DOT|C2|BANK CHARGES|AMAZONFEE|CRUK|B|D|S|M|PADS|ADJUST2?|TEST00\d|gift_0001_\d+)$"
)


def is_online_retail(headers: Mapping[str, str]) -> bool:
    item, order = (header_key(headers.get(role, "")) for role in ("item", "order"))
    return item == "stockcode" and order in ("invoiceno", "invoice")
