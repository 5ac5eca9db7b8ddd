"""How the controller steers serving, without importing Ray.

It sends each gateway its routes and reads that gateway's state, and it turns rankers on and off.
"""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import httpx
import msgspec

from gputide.serving.errors import RayDownError, ServingError
from gputide.serving.specs import RANKER_DEPLOYMENT, ranker_application

ROUTES_PATH = "/internal/routes"
TEST_HEADER = "x-gputide-test"
# This value of the test header marks the controller's probes, which are evidence but not demand.
PROBE = "probe"

_CONNECT_S = 2


class Route(msgspec.Struct, frozen=True):
    """A ranker that a gateway may call."""

    gpu: str
    host: str


class Counts(msgspec.Struct):
    """A gateway's counts of recommendations since it started. Each start has a new `run`."""

    run: str
    arrivals: int = 0
    # Of the arrivals, those that were no load test.
    shoppers: int = 0
    good: int = 0
    missed: int = 0
    # Of the answers (good and missed), those that no shopper asked for: the controller's probes,
    # and other test traffic, such as a load test.
    probes: int = 0
    probes_missed: int = 0
    tests: int = 0
    tests_missed: int = 0

    def continues(self, earlier: "Counts") -> bool:
        return (
            self.run == earlier.run
            and self.arrivals >= earlier.arrivals
            and self.good >= earlier.good
            and self.missed >= earlier.missed
        )


class ModelRefusal(msgspec.Struct, frozen=True):
    """The live model does not load on this gateway, or on any of its rankers."""

    version: str
    error: str
    # Loads that failed by the model's own fault, and not by an outage or a lagging shared folder.
    tries: int
    by_rankers: bool = False


class GatewayState(msgspec.Struct, frozen=True):
    """What a gateway reports to the controller, in reply to its routes."""

    model_version: str
    # Capacity in requests a second: of each ready ranker by GPU, and of the gateway's own CPU.
    rankers: dict[str, float]
    cpu_rps: float
    counts: Counts
    pid: int
    # What the gateway itself can take, once it has seen enough requests to tell.
    gateway_rps: float | None = None
    # The latency of a request that waits for no other, and the burst that pacing lets through.
    lone_s: float = 0
    burst_s: float = 0
    # Requests that wait for a device now.
    queued: int = 0
    store_problem: str | None = None
    # True for the fallback gateway, which runs outside Ray and so reaches no ranker.
    stand_in: bool = False
    # The recall of its CPU's shortlist, if it uses one.
    cpu_recall: float | None = None
    # Answers of this run in each latency bucket. The last count is of those beyond the last edge.
    latency_edges_ms: tuple[float, ...] = ()
    latency_counts: tuple[int, ...] = ()
    refusal: ModelRefusal | None = None
    # By GPU: the error that has killed its ranker's CUDA context.
    dead_rankers: dict[str, str] = {}


class GatewayClient:
    """The controller's client for one gateway."""

    def __init__(self, http: httpx.AsyncClient, url: str) -> None:
        self._http = http
        self.url = url
        self._probed_items: list[str] = []

    async def sync(self, routes: Sequence[Route]) -> GatewayState:
        """Sends the whole route table, so that a new gateway needs no special case."""
        try:
            reply = await self._http.put(
                self.url + ROUTES_PATH, content=msgspec.json.encode(routes), timeout=2
            )
            reply.raise_for_status()
        except httpx.HTTPError as error:
            raise ServingError(f"the gateway at {self.url} does not answer ({error!r})") from error
        return msgspec.json.decode(reply.content, type=GatewayState)

    async def try_out(self, body: Mapping[str, Any]) -> httpx.Response:
        """Asks for a recommendation, as test traffic."""
        url, headers = f"{self.url}/v1/recommend", {TEST_HEADER: "1"}
        return await self._http.post(url, json=body, headers=headers, timeout=3)

    async def probe(self) -> None:
        """Sends one of the controller's own requests, which give the gate evidence at night.

        Each browses on from the last answer, so that it reaches the model. The gateway counts it;
        one that never arrives leaves the evidence thin, which blocks a lend.
        """
        url, body = f"{self.url}/v1/recommend", {"recent_items": self._probed_items}
        with contextlib.suppress(httpx.HTTPError, ValueError, KeyError):
            reply = await self._http.post(url, json=body, headers={TEST_HEADER: PROBE}, timeout=2)
            self._probed_items = [
                item["item_id"] for item in reply.raise_for_status().json()["items"]
            ]


class RankerScaler:
    """Turns one GPU's ranker on or off, through Ray Serve's external scaler."""

    def __init__(
        self, http: httpx.AsyncClient, head_address: str, dashboard_url: str, ray_token: str
    ) -> None:
        self._head_address = head_address
        self._http = http
        self._dashboard_url = dashboard_url
        self._headers = {"authorization": f"Bearer {ray_token}"}

    async def scale(self, gpu: str, replicas: int) -> None:
        application = f"{self._dashboard_url}/api/v1/applications/{ranker_application(gpu)}"
        try:
            reply = await self._http.post(
                f"{application}/deployments/{RANKER_DEPLOYMENT}/scale",
                json={"target_num_replicas": replicas},
                headers=self._headers,
                timeout=20,
            )
            reply.raise_for_status()
        except httpx.HTTPError as error:
            raise RayDownError(f"Ray Serve did not scale the ranker ({error!r})") from error

    async def is_up(self) -> bool:
        """Whether Ray's head takes a connection. It needs no thread, as all may be hung."""
        ip, port = self._head_address.split(":")
        try:
            async with asyncio.timeout(_CONNECT_S):
                _, connection = await asyncio.open_connection(ip, int(port))
        except OSError:
            return False
        connection.close()
        return True
