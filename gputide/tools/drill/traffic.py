"""The shop's side of a drill: open-loop requests and events, sent through a load balancer."""

import asyncio
import itertools
import time
from collections.abc import Coroutine, Mapping, Sequence
from random import Random
from typing import Any, NamedTuple

import httpx
import msgspec

from gputide.loadtest.client import RECOMMEND, GatewayReply, read_gateway_reply
from gputide.loadtest.shapes import arrivals, constant
from gputide.loadtest.shoppers import browsing_bodies
from gputide.tools.drill.rules import Answers

TIMEOUT_S = 10
_CHECK_S = 0.5
# As in deploy/haproxy.cfg. A dead gateway's socket stays open, so only silence gives it away.
_GIVE_UP_S = 2

_EVENTS_PER_S = 4
_SHOPPERS = 50
_ROUND_S = 0.5
_UNAVAILABLE = 503


def http_client() -> httpx.AsyncClient:
    """The drill's client. It has no time-out, as each caller sets one for its whole request."""
    # With a limit on connections, requests would wait for one another, and the load would no longer
    # be open-loop. Few idle ones are kept, because httpx checks each of those at every request.
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=20)
    return httpx.AsyncClient(limits=limits, timeout=None, trust_env=False)


class Reply(NamedTuple):
    # None if no answer came; `body` then says why.
    status: int | None
    body: bytes


class Balancer:
    """Stands in for the shop's load balancer: it checks the gateways, and spreads requests."""

    def __init__(self, http: httpx.AsyncClient, urls: Sequence[str]) -> None:
        self._http = http
        self._urls = urls
        self._turns = itertools.count()
        self._ready_at_s = dict.fromkeys(urls, time.time())
        self._down: set[str] = set()
        # The gateways that a scenario is killing. Only a request to one of these is retried.
        self.killed: set[str] = set()
        self.retries = 0

    @property
    def all_ready(self) -> bool:
        return not self._down

    @property
    def silent_s(self) -> tuple[float, ...]:
        """For how long each gateway has failed its checks."""
        now_s = time.time()
        return tuple(now_s - self._ready_at_s[u] if u in self._down else 0.0 for u in self._urls)

    async def check_forever(self) -> None:
        await asyncio.gather(*map(self._check_forever, self._urls))

    async def post(self, path: str, body: Mapping[str, object]) -> Reply:
        urls = [url for url in self._urls if url not in self._down & self.killed] or self._urls
        url = urls[next(self._turns) % len(urls)]
        was_killed = url in self.killed
        reply = await self._post(url + path, body, _GIVE_UP_S if was_killed else TIMEOUT_S)
        others = [each for each in self._urls if each not in self.killed]
        if reply.status is None and others and (was_killed or url in self.killed):
            self.retries += 1
            return await self._post(others[0] + path, body, TIMEOUT_S)
        return reply

    async def _post(self, url: str, body: Mapping[str, object], timeout_s: float) -> Reply:
        try:
            async with asyncio.timeout(timeout_s):
                reply = await self._http.post(url, json=body)
            return Reply(reply.status_code, reply.content)
        except TimeoutError:
            return Reply(None, f"no answer in {timeout_s:g} s".encode())
        except httpx.HTTPError as error:
            return Reply(None, type(error).__name__.encode())

    async def _check_forever(self, url: str) -> None:
        while True:
            if await self._is_ready(url):
                self._ready_at_s[url] = time.time()
                self._down.discard(url)
            else:
                self._down.add(url)
            await asyncio.sleep(_CHECK_S)

    async def _is_ready(self, url: str) -> bool:
        try:
            async with asyncio.timeout(_GIVE_UP_S):
                return (await self._http.get(f"{url}/readyz")).is_success
        except (TimeoutError, httpx.HTTPError):
            return False


class Traffic:
    """Sends recommendation requests and events at a set rate, whatever became of earlier ones."""

    def __init__(self, balancer: Balancer, items: Sequence[str], rps: float) -> None:
        self.rps = rps
        self.answers = Answers()
        self.last_answer: GatewayReply | None = None
        self._balancer = balancer
        self._items = items
        self._rng = Random(0)
        self._visits = browsing_bodies(items, self._rng)
        self._event_numbers = itertools.count()
        self._open: set[asyncio.Task[None]] = set()

    async def send_forever(self) -> None:
        async with asyncio.TaskGroup() as requests:
            while True:
                began_s, rate = time.monotonic(), self.rps + _EVENTS_PER_S
                for offset_s in arrivals(constant(rate, _ROUND_S), self._rng):
                    await asyncio.sleep(began_s + offset_s - time.monotonic())
                    task = requests.create_task(self._next(rate, began_s + offset_s))
                    self._open.add(task)
                    task.add_done_callback(self._open.discard)
                await asyncio.sleep(began_s + _ROUND_S - time.monotonic())

    async def count_into(self, answers: Answers) -> None:
        """Counts new requests into `answers`, and returns once the earlier ones have ended."""
        self.answers = answers
        if self._open:
            await asyncio.wait(self._open)

    def _next(self, rate: float, due_s: float) -> Coroutine[Any, Any, None]:
        if self._rng.random() * rate < _EVENTS_PER_S:
            return self._send_event(self.answers)
        return self._ask_for_a_list(self.answers, due_s)

    async def _ask_for_a_list(self, answers: Answers, due_s: float) -> None:
        body = {**next(self._visits), "user_id": self._shopper()}
        reply = await self._balancer.post(RECOMMEND, body)
        answers.requests += 1
        answers.slowest_s = max(answers.slowest_s, time.monotonic() - due_s)
        if not (answer := _list_in(reply)):
            answers.failures[f"a recommendation: {_failure_of(reply)}"] += 1
            return
        answers.degraded += answer.degraded
        answers.model_versions.add(answer.model_version)
        self.last_answer = answer

    async def _send_event(self, answers: Answers) -> None:
        event_id, item = f"drill-{next(self._event_numbers)}", self._rng.choice(self._items)
        event = {"event_id": event_id, "user_id": self._shopper(), "item_id": item}
        reply = await self._balancer.post("/v1/events", {"events": [event]})
        if reply.status == _UNAVAILABLE:
            answers.refused_events += 1
        elif reply.status is not None and reply.status < 300:
            answers.acknowledged_events.append(event_id)
        else:
            answers.failures[f"an event: {_failure_of(reply)}"] += 1

    def _shopper(self) -> str:
        return f"drill-shopper-{self._rng.randrange(_SHOPPERS)}"


def _list_in(reply: Reply) -> GatewayReply | None:
    try:
        answer = read_gateway_reply(reply.body)
    except msgspec.MsgspecError:
        return None
    return answer if reply.status == 200 and answer.items else None


def _failure_of(reply: Reply) -> str:
    if reply.status is None:
        return reply.body.decode()
    return "no list in the reply" if reply.status == 200 else f"HTTP {reply.status}"
