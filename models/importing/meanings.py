"""What shops' words for types of event and states of an order mean."""

from gputide.models.events.event import EventType
from gputide.models.importing.roles import simplify

_TYPE_WORDS: dict[EventType, str] = {
    "view": """
        view views viewed viewitem itemview viewproduct productview productviewed pageview pv
        detail detailview detailpageview click clicked productclick productclicked selectitem
        browse visit watch read play listen like fav favorite favourite rate rating review
        wishlist addtowishlist
    """,
    "cart": """
        cart addtocart addedtocart addcart cartadd productadded basket addtobasket addtobag
        checkout begincheckout
    """,
    "purchase": """
        purchase purchases purchased purchasecomplete buy bought order ordered ordercompleted
        transaction sale sold paid
    """,
}
_TYPES = {word: meaning for meaning, words in _TYPE_WORDS.items() for word in words.split()}

_CANCELLED = {
    *("cancel", "cancelled", "canceled", "cancellation", "void", "voided", "failed"),
    *("refund", "refunded", "return", "returned", "storniert"),
}


def event_type(word: str) -> EventType | None:
    """None for what shows no interest in the item, such as `remove_from_cart`, or is unknown."""
    return _TYPES.get(simplify(word))


def means_cancelled(word: str) -> bool:
    return simplify(word.removeprefix("wc-")) in _CANCELLED  # the prefix is WooCommerce's
