"""Sends the controller's own requests, which give the gate evidence on a quiet night."""

import asyncio
import contextlib
from collections.abc import Iterable, Sequence
from typing import Any

import httpx

from gputide.serving.control import PROBE, TEST_HEADER


class Prober:
    def __init__(self, http: httpx.AsyncClient, gateway_urls: Sequence[str]) -> None:
        self._http = http
        self._gateway_urls = gateway_urls
        self._items: list[str] = []

    async def probe(self, gateways: Iterable[int]) -> None:
        await asyncio.gather(*(self._probe(self._gateway_urls[gateway]) for gateway in gateways))

    async def _probe(self, url: str) -> None:
        """Browses on from the last answer, so that each probe reaches the model.

        The gateway counts it. One that never arrives leaves the evidence thin, which is a no.
        """
        body: dict[str, Any] = {"recent_items": self._items}
        with contextlib.suppress(httpx.HTTPError, ValueError, KeyError):
            reply = await self._http.post(
                f"{url}/v1/recommend",
                json=body,
                headers={TEST_HEADER: PROBE},
                timeout=2,
            )
            self._items = [item["item_id"] for item in reply.raise_for_status().json()["items"]]
