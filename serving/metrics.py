"""Counts what a gateway does: against the SLO for the controller, and for Prometheus."""

import collections
import copy
import functools
import os
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Literal

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from gputide.models.data.events.event import Event, EventType
from gputide.serving.api.schemas import Recommendation
from gputide.serving.attribution import ListOrigin, origin_of
from gputide.serving.control import Counts, GatewayState
from gputide.serving.engine import Engine
from gputide.serving.store_client import StoreClient

_OTHER_LABEL = "other"
# The live model and the two before it have a label of their own.
_MOST_VERSIONS = 3
_MOST_PLACEMENTS = 500
# Anyone can use a browser key, so half of the placements are kept for the shop's servers.
_MOST_PLACEMENTS_FOR_BROWSERS = 250
# After this long without use, a placement gives way to a new one that finds no room.
_PLACEMENT_IDLE_S = 3600

_BUCKETS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5)

Sender = Literal["shopper", "test", "probe"]

_REQUESTS_PER_READING = 100
_BUSY_CPU_SHARE = 0.5


class GatewayMetrics:
    """A gateway's counters. `state` is for the controller, and `exposition` for Prometheus."""

    def __init__(self, engine: Engine, store: StoreClient, threshold_s: float) -> None:
        self._engine = engine
        self._store = store
        self._threshold_s = threshold_s
        self._edges_s = sorted({*_BUCKETS_S, threshold_s})
        self._counts = Counts(run=secrets.token_hex(8))
        self._speed = GatewaySpeed()
        self._registry = CollectorRegistry()
        self._replies = Counter(
            "gputide_http_requests",
            "Replies, by route and HTTP status.",
            ["route", "status"],
            registry=self._registry,
        )
        self._answers = Counter(
            "gputide_recommendations",
            "Recommendations, by what scored them.",
            ["source", "degraded"],
            registry=self._registry,
        )
        self._latency = Histogram(
            "gputide_recommendation_duration_seconds",
            "From a recommendation's arrival to its answer.",
            buckets=self._edges_s,
            registry=self._registry,
        )
        self._events = Counter(
            "gputide_events_accepted", "New events made durable.", registry=self._registry
        )
        self._placements = PlacementCounts()
        self._registry.register(self)
        # Looking a series up costs more than counting in it.
        self._reply_series = functools.cache(self._replies.labels)
        self._answer_series = functools.cache(self._answers.labels)

    def arrived(self, sender: Sender) -> None:
        self._counts.arrivals += sender != "probe"
        self._counts.shoppers += sender == "shopper"

    def answered(self, answer: Recommendation | None, took_s: float, sender: Sender) -> None:
        """Counts an answer against the SLO. A missing, late or degraded one is a miss."""
        missed = not answer or answer.degraded or took_s > self._threshold_s
        counts = self._counts
        counts.good += not missed
        counts.missed += missed
        if sender == "probe":
            counts.probes += 1
            counts.probes_missed += missed
        elif sender == "test":
            counts.tests += 1
            counts.tests_missed += missed
        self._latency.observe(took_s)
        if answer:
            self._answer_series(answer.source, "true" if answer.degraded else "false").inc()

    def replied(self, route: str, status: int) -> None:
        self._reply_series(route, status).inc()

    def shown(self, origin: ListOrigin, *, from_browser: bool) -> None:
        self._placements.count_list(origin, from_browser=from_browser)

    def stored(self, events: Sequence[Event]) -> None:
        self._events.inc(len(events))
        for event in events:
            if origin := origin_of(event.request_id):
                self._placements.count_event(origin, event.type, from_browser=event.from_browser)

    def state(self) -> GatewayState:
        router, version, counts = self._engine.router, self._engine.model.version, self._counts
        return GatewayState(
            model_version=version,
            rankers=router.rankers.ready(),
            cpu_rps=router.cpu_rps,
            counts=copy.copy(counts),
            pid=os.getpid(),
            gateway_rps=self._speed.read(version, counts.good + counts.missed),
            lone_s=router.lone_s,
            burst_s=router.burst_s,
            queued=router.queued,
            store_problem=self._store.problem,
            stand_in=not router.rankers.reachable,
            cpu_recall=router.cpu_recall(version),
            latency_edges_ms=tuple(1000 * edge for edge in self._edges_s),
            latency_counts=self._latency_counts(),
            refusal=self._engine.refusal,
            dead_rankers=dict(router.rankers.dead),
        )

    def exposition(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        counts = self._counts
        slo = CounterMetricFamily(
            "gputide_slo_requests",
            "Recommendations that count for the error budget: all but the controller's probes.",
            labels=["outcome"],
        )
        slo.add_metric(["good"], counts.good - (counts.probes - counts.probes_missed))
        slo.add_metric(["missed"], counts.missed - counts.probes_missed)
        yield slo
        yield from self._placements.collect()
        yield GaugeMetricFamily(
            "gputide_rankers_ready",
            "Rankers that this gateway routes to.",
            value=len(self._engine.router.rankers.ready()),
        )
        yield GaugeMetricFamily(
            "gputide_store_up", "Whether the event store answers.", value=self._store.is_up
        )
        recall = self._engine.router.cpu_recall(self._engine.model.version)
        yield GaugeMetricFamily(
            "gputide_cpu_recall_ratio",
            "The share of the exact top 10 that this CPU finds; below 1 with a shortlist.",
            value=1 if recall is None else recall,
        )
        model = GaugeMetricFamily("gputide_model_info", "The model served.", labels=["version"])
        model.add_metric([self._engine.model.version], 1)
        yield model

    def _latency_counts(self) -> tuple[int, ...]:
        """The answers in each bucket, read from Prometheus's histogram to save counting twice."""
        (histogram,) = self._latency.collect()
        up_to = [int(sample.value) for sample in histogram.samples if "le" in sample.labels]
        return tuple(high - low for low, high in pairwise([0, *up_to]))


class PlacementCounts:
    """Counts lists and what they led to, by placement and model version.

    Callers choose placements, and every retraining adds a version, so both labels are bounded.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        # By placement and version, and for events also by type.
        self._lists: collections.Counter[tuple[str, ...]] = collections.Counter()
        self._events: collections.Counter[tuple[str, ...]] = collections.Counter()
        # The versions and the placements that have a label, the least recently used first.
        self._versions: list[str] = []
        self._used_at_s: collections.OrderedDict[str, float] = collections.OrderedDict()

    def count_list(self, origin: ListOrigin, *, from_browser: bool) -> None:
        version = origin.model_version
        if self._versions[-1:] != [version]:
            self._versions = [*(other for other in self._versions if other != version), version]
            if len(self._versions) > _MOST_VERSIONS:
                gone = self._versions.pop(0)
                self._drop(lambda labels: labels[1] == gone)
        self._lists[self._placement(origin, from_browser), version] += 1

    def count_event(self, origin: ListOrigin, kind: EventType, *, from_browser: bool) -> None:
        version = origin.model_version
        if version not in self._versions and len(self._versions) < _MOST_VERSIONS:
            self._versions.insert(0, version)  # Its lists were given before this gateway started.
        label = version if version in self._versions else _OTHER_LABEL
        self._events[self._placement(origin, from_browser), label, kind] += 1

    def collect(self) -> Iterator[Metric]:
        lists = CounterMetricFamily(
            "gputide_lists",
            "Lists given to shoppers, without test traffic.",
            labels=["placement", "model_version"],
        )
        events = CounterMetricFamily(
            "gputide_attributed_events",
            "Events that name the list which led to them.",
            labels=["placement", "model_version", "type"],
        )
        for family, counts in ((lists, self._lists), (events, self._events)):
            for labels, count in counts.items():
                family.add_metric(labels, count)
            yield family

    def _placement(self, origin: ListOrigin, from_browser: bool) -> str:
        placement, now_s = origin.placement or "", self._clock()
        most = _MOST_PLACEMENTS_FOR_BROWSERS if from_browser else _MOST_PLACEMENTS
        if placement not in self._used_at_s and len(self._used_at_s) >= most:
            idlest, used_at_s = next(iter(self._used_at_s.items()))
            if now_s - used_at_s < _PLACEMENT_IDLE_S:
                return _OTHER_LABEL
            del self._used_at_s[idlest]
            self._drop(lambda labels: labels[0] == idlest)
        self._used_at_s[placement] = now_s
        self._used_at_s.move_to_end(placement)
        return placement

    def _drop(self, is_gone: Callable[[tuple[str, ...]], bool]) -> None:
        for counts in (self._lists, self._events):
            for labels in list(filter(is_gone, counts)):
                del counts[labels]


class GatewaySpeed:
    """The rate that would fill the gateway's event loop, from the CPU time that its thread uses.

    Light traffic batches badly and carries the loop's chores, so it gives only a lower bound.
    """

    def __init__(
        self,
        clock: Callable[[], float] = time.monotonic,
        thread_time: Callable[[], float] = time.thread_time,
    ) -> None:
        self.rps: float | None = None
        self._clock = clock
        self._thread_time = thread_time
        self._version = ""
        self._since = (0, 0.0, 0.0)

    def read(self, version: str, answered: int) -> float | None:
        """The estimate so far. Call this regularly, on the loop's thread."""
        now = (answered, self._clock(), self._thread_time())
        requests, seconds, cpu_s = (new - old for new, old in zip(now, self._since, strict=True))
        if version != self._version:
            self._version, self.rps = version, None
        elif requests >= _REQUESTS_PER_READING:
            rps = requests / max(cpu_s, 1e-6)
            self.rps = rps if cpu_s > _BUSY_CPU_SHARE * seconds else max(rps, self.rps or 0)
        elif requests:
            return self.rps
        self._since = now
        return self.rps
