"""Which column plays which role, going by the headers."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

from gputide.models.errors import BadDataError

# The headers of each role, best first, as `simplify` spells them. A column takes one role.
_HEADERS = {
    "user": """
        userid customerid shopperid buyerid memberid user customerno customernumber uid
        email customeremail useremail emailaddress billingemail customer username shopper buyer
        kundennummer kundennr kunde clientid client cliente visitorid visitor
    """,
    "item": """
        itemid productid sku lineitemsku productsku itemsku variantsku stockcode productcode
        itemcode articleid itemno itemnumber asin item product article artikelnummer artikelnr
        artikel produit producto lineitemname productname itemname
    """,
    "time": """
        timestamp eventtimestamp eventtime datetime createdat occurredat invoicedate orderdate
        purchasedate transactiondate orderedat purchasedat ordertime ts time uhrzeit date
        eventdate datecreated created zeitstempel bestelldatum datum fecha
    """,
    "type": "eventtype eventname event interactiontype behaviortype interaction action type",
    "session": "sessionid usersession session anonymousid userpseudoid visitorid clientid",
    "order": """
        orderid ordernumber orderno transactionid invoiceno invoicenumber invoiceid invoice
        order bestellnummer
    """,
    "date": "date orderdate eventdate datum",
    "quantity": "quantity lineitemquantity qty menge",
    "price": "unitprice price lineitemprice preis",
    "status": "financialstatus orderstatus status",
    "cancelled": "cancelledat canceledat",
}
ROLES = tuple(_HEADERS)

_TIMES_OF_DAY = {"time", "ordertime", "eventtime", "uhrzeit"}
_RECBOLE_TYPE = re.compile(r":(token|float)$")


def simplify(word: str) -> str:
    """`Customer ID`, `customer_id` and `CustomerId` are one word."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", word).casefold()))


def header_key(header: str) -> str:
    return simplify(_RECBOLE_TYPE.sub("", header))


def match_roles(headers: Sequence[str], named: Mapping[str, str]) -> dict[str, int]:
    """The position of each role's column, for the roles that have one. The user's choice wins."""
    keys = [header_key(header) for header in headers]
    found: dict[str, int] = {}
    for role, header in named.items():
        if header and header in headers:
            found[role] = headers.index(header)
        elif header_key(header) and header_key(header) in keys:
            found[role] = keys.index(header_key(header))

    for role, spellings in _HEADERS.items():
        candidates = spellings.split()
        if role == "order" and "lineitemname" in keys:
            candidates.append("name")  # Shopify's word for an order's number
        if role == "date" and ("time" not in found or keys[found["time"]] not in _TIMES_OF_DAY):
            continue
        free = [keys.index(key) for key in candidates if key in keys]
        free = [position for position in free if position not in found.values()]
        if role not in named and free:
            found[role] = free[0]
    return {role: found[role] for role in ROLES if role in found}


def missing_roles(found: Mapping[str, int], named: Mapping[str, str]) -> list[str]:
    needed = {"item", "time", *(role for role, header in named.items() if header)}
    if "session" not in found:
        needed.add("user")
    return [role for role in ROLES if role in needed and role not in found]


def check_roles(headers: Sequence[str], found: Mapping[str, int], named: Mapping[str, str]) -> None:
    listed = ", ".join(repr(header[:40]) for header in headers[:40])
    missing = missing_roles(found, named)
    for role in missing:
        if named.get(role):
            raise BadDataError(
                f"--columns gives {named[role]!r} as the {role}, but the headers are {listed}; "
                "name one of them."
            )
    if missing:
        example = ",".join(f"{role}=HEADER" for role in missing)
        raise BadDataError(
            f"no column for the {' or the '.join(missing)} among the headers {listed}; "
            f"name it with --columns {example}, or add a row of headers if there is none."
        )
    for role, position in found.items():
        header = headers[position]
        twins = [other for other in headers if header_key(other) == header_key(header)]
        is_settled = len(twins) == 1 or (named.get(role) == header and twins.count(header) == 1)
        if not is_settled:
            raise BadDataError(
                f"the columns {' and '.join(map(repr, twins))} could each be the {role}; "
                f"rename one, or choose with --columns {role}=HEADER."
            )
