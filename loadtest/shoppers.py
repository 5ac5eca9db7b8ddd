"""Request bodies that make the gateway do its real work."""

from collections.abc import Iterator, Sequence
from contextlib import aclosing
from itertools import accumulate, count
from random import Random
from typing import Any

from gputide.loadtest.errors import LoadTestError
from gputide.loadtest.gateway_client import Failure, GatewayClient, recommend_url

ITEMS_TO_DISCOVER = 100
DISCOVERY_TIMEOUT_S = 10
LONGEST_VISIT = 10


async def discover_items(url: str, api_key: str | None = None) -> list[str]:
    """Ids that the gateway knows, most popular first: its answer to a shopper with no history."""
    client = GatewayClient(
        recommend_url(url), test_traffic=True, timeout_s=DISCOVERY_TIMEOUT_S, api_key=api_key
    )
    async with aclosing(client):
        reply = await client.recommend({"k": ITEMS_TO_DISCOVER})
    if isinstance(reply, Failure) and reply.kind == "http_401":
        raise LoadTestError(f"The gateway at {url} wants one of its keys; set GPUTIDE_API_KEY.")
    if isinstance(reply, Failure):
        raise LoadTestError(
            f"No gateway answers at {url} ({reply.kind}: {reply.detail}); check that the site is "
            "up, and that this is one of the gateway URLs that `gputide status` lists."
        )
    if not reply.items:
        raise LoadTestError(f"The gateway at {url} lists no items; import events and train first.")
    return [item.item_id for item in reply.items]


def browsing_bodies(item_ids: Sequence[str], rng: Random) -> Iterator[dict[str, Any]]:
    """Endless shoppers who have each seen a few items, the earlier ids more often.

    A shopper with no history would get the popular list, and never reach the model.
    """
    if not item_ids:
        raise LoadTestError("Shoppers need items to browse; pass at least one item id.")
    zipf = list(accumulate(1 / rank for rank in range(1, len(item_ids) + 1)))
    return (
        {"recent_items": rng.choices(item_ids, cum_weights=zipf, k=rng.randint(1, LONGEST_VISIT))}
        for _ in count()
    )
