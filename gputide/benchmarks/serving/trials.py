"""What is done to one server while it is awake."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random

import msgspec
import uvloop

from gputide.benchmarks.serving import client
from gputide.benchmarks.serving.batching import Batching, tuned
from gputide.benchmarks.serving.client import FULL
from gputide.benchmarks.serving.processes import cpu_times_s
from gputide.benchmarks.serving.result import CONNECTIONS, ServerRound, percentile
from gputide.benchmarks.serving.servers import Peer, Server
from gputide.benchmarks.serving.workload import Workload, same_items
from gputide.loadtest.gateway_client import Item
from gputide.loadtest.shapes import arrivals, constant
from gputide.serving.settings import SloSettings

_WARM_UP_S = 0.5


class _Reply(msgspec.Struct):
    items: list[Item]


@dataclass(frozen=True)
class Trials:
    """`seconds` is the length of a round; the other trials take a share of it."""

    server: Server
    seconds: float

    @contextlib.contextmanager
    def awake(self) -> Iterator[None]:
        self.server.resume()
        self.warm_up()
        yield
        self.server.pause()

    def warm_up(self) -> None:
        """After a pause, the timers that ran out fire here and not in a round."""
        for _ in self.server.attempts("give a full answer"):
            with contextlib.suppress(ConnectionError):
                if uvloop.run(client.ask(self.server.target, [0])):
                    self._closed_loop(CONNECTIONS, _WARM_UP_S)
                    return

    def different_lists(self, workload: Workload) -> int:
        expected, bodies = workload.contents.expected, dict[int, bytes]()
        for _ in self.server.attempts("answer each shopper in full"):
            if not (unanswered := [n for n in range(len(expected)) if n not in bodies]):
                break
            bodies |= uvloop.run(client.ask(self.server.target, unanswered[:CONNECTIONS]))
        replies = {n: msgspec.json.decode(body, type=_Reply) for n, body in bodies.items()}
        return sum(
            not same_items([item.item_id for item in reply.items], expected[number])
            for number, reply in replies.items()
        )

    def one_connection_ms(self) -> float:
        return percentile(self._closed_loop(1, self.seconds / 4).latencies_ms, 50)

    def tune(self, peer: Peer) -> dict[str, float]:
        """Leaves the peer with its best batching, and returns the rate with each."""
        rates = {}

        def rate_with(batching: Batching) -> float:
            peer.retune(batching)
            self.warm_up()
            rates[str(batching)] = self._closed_loop(CONNECTIONS, self.seconds / 3).requests_per_s
            return rates[str(batching)]

        peer.retune(tuned(rate_with))
        self.warm_up()
        return rates

    def round(self) -> ServerRound:
        pids = [os.getpid(), *self.server.process.pids()]
        before_s = cpu_times_s(pids)
        run = self._closed_loop(CONNECTIONS, self.seconds)
        cpu_s = defaultdict[str, float](float)
        for (role, pid), time_s in cpu_times_s(pids).items():
            used_s = time_s - before_s.get((role, pid), time_s)
            cpu_s["client" if pid == os.getpid() else role] += used_s
        return ServerRound(run, cpu_s)

    def highest_rate(self, slo: SloSettings, closed_loop_rps: float) -> float:
        low, high = 0.0, 1.3 * closed_loop_rps
        for _ in range(5):
            rate = (low + high) / 2
            low, high = (rate, high) if self._holds(slo, rate) else (low, rate)
        return low

    def _holds(self, slo: SloSettings, rate: float) -> bool:
        seconds = self.seconds * 0.6
        due_s = list(arrivals(constant(rate, seconds), Random(0)))
        run = uvloop.run(client.open_loop(self.server.target, due_s, seconds))
        outcomes = zip(run.kinds, run.latencies_ms, strict=True)
        good = sum(kind == FULL and time_ms <= slo.threshold_ms for kind, time_ms in outcomes)
        return good >= slo.target * max(1, len(run.kinds))

    def _closed_loop(self, connections: int, seconds: float) -> client.Run:
        return uvloop.run(client.closed_loop(self.server.target, connections, seconds))
