"""Counts what a gateway does: against the SLO for the controller, and for Prometheus."""

import copy
import secrets
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from gputide.serving.control import Counts
from gputide.serving.engine import Engine
from gputide.serving.schemas import Recommendation

_BUCKETS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5)


class Meter:
    def __init__(self, engine: Engine, threshold_s: float) -> None:
        self._engine = engine
        self._threshold_s = threshold_s
        self._counts = Counts(run=secrets.token_hex(8))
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
            buckets=sorted({*_BUCKETS_S, threshold_s}),
            registry=self._registry,
        )
        self._events = Counter(
            "gputide_events_accepted", "Events made durable.", registry=self._registry
        )
        self._registry.register(self)

    def arrived(self) -> None:
        self._counts.arrivals += 1

    def answered(self, answer: Recommendation | None, took_s: float) -> None:
        """No answer, a late answer and a degraded answer are all misses."""
        if answer and not answer.degraded and took_s <= self._threshold_s:
            self._counts.good += 1
        else:
            self._counts.missed += 1
        self._latency.observe(took_s)
        if answer:
            self._answers.labels(answer.source, "true" if answer.degraded else "false").inc()

    def replied(self, route: str, status: int) -> None:
        self._replies.labels(route, status).inc()

    def accepted(self, events: int) -> None:
        self._events.inc(events)

    def counts(self) -> Counts:
        return copy.copy(self._counts)

    def exposition(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        slo = CounterMetricFamily(
            "gputide_slo_requests", "Recommendations, as the SLO counts them.", labels=["outcome"]
        )
        slo.add_metric(["good"], self._counts.good)
        slo.add_metric(["missed"], self._counts.missed)
        yield slo
        yield GaugeMetricFamily(
            "gputide_rankers_ready",
            "Rankers that this gateway routes to.",
            value=len(self._engine.rankers.ready()),
        )
        model = GaugeMetricFamily("gputide_model_info", "The model served.", labels=["version"])
        model.add_metric([self._engine.model.version], 1)
        yield model
