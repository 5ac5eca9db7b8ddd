"""A quiet night gives the gate too few requests to judge by, so the controller sends its own."""

import contextlib
import random
from collections.abc import Sequence
from typing import Any

import httpx

from gputide.controller import gate
from gputide.controller.snapshot import Snapshot
from gputide.serving.control import PROBE, TEST_HEADER

PROBES_PER_S = 5


def wants_probes(snapshot: Snapshot) -> bool:
    rps = snapshot.traffic.last(gate.RATE_WINDOW_S).rps
    return snapshot.waiting is not None and rps < PROBES_PER_S


class Prober:
    def __init__(self, http: httpx.AsyncClient, gateway_urls: Sequence[str]) -> None:
        self._http = http
        self._gateway_urls = gateway_urls
        self._items: list[str] = []

    async def probe(self) -> None:
        """Browses on from the last answer, so that each probe reaches the model.

        The gateway counts it. One that never arrives leaves the evidence thin, which is a no.
        """
        body: dict[str, Any] = {"recent_items": self._items}
        with contextlib.suppress(httpx.HTTPError, ValueError, KeyError):
            reply = await self._http.post(
                f"{random.choice(self._gateway_urls)}/v1/recommend",
                json=body,
                headers={TEST_HEADER: PROBE},
                timeout=2,
            )
            self._items = [item["item_id"] for item in reply.raise_for_status().json()["items"]]
