"""Requests like a shop's own: its shoppers and items, over a mix of routes and filters."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from random import Random

from gputide.loadtest.shoppers import LONGEST_VISIT
from gputide.loadtest.target import RECOMMEND, Request

# Assumed shares, since an export of events does not say which pages asked for lists.
_PAGES = {"home": 0.6, "product": 0.2, "cart": 0.05, "search": 0.15}
_SHOPPERS = {"known": 0.7, "anonymous": 0.2, "unknown": 0.1}
_FILTERS = {"none": 0.6, "exclude_seen": 0.15, "categories": 0.15, "exclude": 0.05, "offset": 0.05}
_PAGE_SIZE = 10
_SEARCH_RESULTS = 48
_LARGEST_CART = 5


@dataclass(frozen=True, repr=False)
class ShopSample:
    """From a uniform sample of events, so an id occurs as often as it is active."""

    user_ids: Sequence[str]
    item_ids: Sequence[str]
    categories: Sequence[str]


def shop_requests(shop: ShopSample, rng: Random) -> Iterator[Request]:
    while True:
        filters = _filters(shop, rng)
        match _pick(_PAGES, rng):
            case "home":
                yield Request(RECOMMEND, _shopper(shop, rng) | filters)
            case "product":
                yield Request("/v1/related", {"item_id": rng.choice(shop.item_ids), **filters})
            case "cart":
                cart = rng.choices(shop.item_ids, k=rng.randint(2, _LARGEST_CART))
                yield Request("/v1/related", {"item_ids": cart, **filters})
            case "search":
                results = rng.choices(shop.item_ids, k=_SEARCH_RESULTS)
                yield Request("/v1/rank", {"items": results, **_shopper(shop, rng)})


def _shopper(shop: ShopSample, rng: Random) -> dict[str, object]:
    stranger = f"loadtest-{rng.getrandbits(64):016x}"
    match _pick(_SHOPPERS, rng):
        case "known":
            return {"user_id": rng.choice(shop.user_ids)}
        case "anonymous":
            visit = rng.choices(shop.item_ids, k=rng.randint(1, LONGEST_VISIT))
            return {"session_id": stranger, "recent_items": visit}
    return {"user_id": stranger}


def _filters(shop: ShopSample, rng: Random) -> dict[str, object]:
    match _pick(_FILTERS, rng):
        case "exclude_seen":
            return {"exclude_seen": True}
        case "categories" if shop.categories:
            return {"categories": [rng.choice(shop.categories)]}
        case "exclude":
            return {"exclude": rng.choices(shop.item_ids, k=_PAGE_SIZE)}
        case "offset":
            return {"offset": _PAGE_SIZE}
    return {}


def _pick(shares: dict[str, float], rng: Random) -> str:
    return rng.choices(list(shares), list(shares.values()))[0]
