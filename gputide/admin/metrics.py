"""The controller's `/metrics`, from what it last saw. docs/metrics.md lists them.

A value of None gets no sample, so that unknown never reads as zero.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import TypeVar, get_args
from urllib.parse import urlsplit

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.utils import floatToGoString

from gputide.api.jobs import JobState
from gputide.api.status import Status, Use
from gputide.config.policy import ScheduleSettings
from gputide.controller.cluster import ClusterState
from gputide.controller.devices.mover import Mover
from gputide.controller.devices.steps import Step
from gputide.controller.loop import Controller
from gputide.lending.gate import STALE_AFTER_S

_DECISIONS = ("lend", "recall", "hold")
# Entries of the journal, by action and code. Each counter is there before its first incident.
_INCIDENTS = (
    ("host", "host_out"),
    ("host", "gateway_out"),
    ("model", "withdrawn"),
    ("move", "gpu_lost"),
    ("move", "lease_lost"),
    ("move", "cuda_error"),
    ("move", "owner_mismatch"),
    ("move", "recall_overdue"),
    ("quarantine", "move_failed"),
    ("quarantine", "moved_by_hand"),
    ("start", "start_failed"),
)
_RECALL_BUCKETS_S = (5, 10, 20, 30, 60, 120, 180, 240, 480, math.inf)

# Seeing a GPU and warming its ranker may take this long, however short the recall's deadline.
_LEAST_MOVE_LIMIT_S = 300

# Each row is a metric's name, the reading's field and the meaning.
_Table = Sequence[tuple[str, str, str]]
_GPU: _Table = (
    ("utilization_ratio", "utilization", "The share of time in which it computed."),
    ("memory_used_bytes", "memory_used_bytes", "Its memory in use."),
    ("memory_size_bytes", "memory_total_bytes", "All of its memory."),
    ("power_watts", "power_w", "The power that it draws."),
    ("temperature_celsius", "temperature_c", "Its temperature."),
    ("pcie_receive_bytes_per_second", "pcie_rx_bytes_per_s", "What it receives over PCIe."),
    ("pcie_transmit_bytes_per_second", "pcie_tx_bytes_per_s", "What it sends over PCIe."),
    ("pcie_replays_total", "replays", "PCIe packets that had to be sent again."),
    ("link_lanes", "link_width", "The width of its PCIe link."),
    ("link_max_lanes", "max_link_width", "The width that its PCIe link could have."),
    ("link_generation", "link_generation", "Its link's PCIe generation, which drops when idle."),
)
_PORT: _Table = (
    ("link_up", "link_up", "Whether its link is up."),
    ("link_lanes", "width", "The width of its link."),
    ("receive_bytes_total", "rx_bytes", "What it has received."),
    ("transmit_bytes_total", "tx_bytes", "What it has sent."),
    ("errors_total", "errors", "Its link's errors."),
    ("replays_total", "replays", "Packets that had to be sent again."),
)
_HOST: _Table = (
    ("cpus", "cpus", "Its cores."),
    ("cpu_busy_ratio", "cpu", "The share of its cores' time spent working."),
    ("cpu_iowait_ratio", "iowait", "The share of its cores' time spent waiting for disks."),
    ("cpu_steal_ratio", "steal", "The share of its cores' time taken by a hypervisor."),
    ("memory_used_bytes", "memory_used_bytes", "Its memory in use."),
    ("memory_size_bytes", "memory_total_bytes", "All of its memory."),
)
_DISK: _Table = (
    ("read_bytes_per_second", "read_bytes_per_s", "What is read from it."),
    ("write_bytes_per_second", "write_bytes_per_s", "What is written to it."),
    ("busy_ratio", "busy", "The share of time in which it had work."),
)

# The value of the one label, or the values of all.
_Key = TypeVar("_Key", bound=str | tuple[str, ...])


def controller_metrics(
    controller: Controller,
    status: Status,
    schedule: ScheduleSettings,
    model_created: datetime | None,
) -> Iterator[Metric]:
    yield from _site_metrics(controller, status)
    yield from _model_metrics(schedule, model_created, controller.now())
    yield from _lending_metrics(controller, status)
    yield from _job_metrics(controller)
    yield from _host_metrics(controller, status)
    yield from _pool_metrics(controller, status)
    yield from _device_metrics(controller)


def _site_metrics(controller: Controller, status: Status) -> Iterator[Metric]:
    """The SLO, what serving can hold, and how fresh the controller's knowledge is."""
    now_s, cluster = controller.clock(), controller.cluster
    evidence = controller.observe().evidence
    evidence_age_s = now_s - evidence.observed_at_s
    fresh = evidence.covered_s > 0 and evidence_age_s <= STALE_AFTER_S
    answering = [state for state in controller.routing.heard.values() if state]
    yield _gauge("simulated", "Whether the hardware is simulated.", status.simulated)
    yield _gauge("problems", "Problems that the status lists.", len(status.problems))
    yield _gauge("slo_target_ratio", "The share of requests that must be good.", status.slo.target)
    yield _gauge(
        "slo_threshold_seconds", "The longest a good request takes.", status.slo.threshold_ms / 1000
    )
    yield _gauge(
        "capacity_requests_per_second",
        "What serving holds within the SLO.",
        status.capacity_rps if fresh else None,
    )
    yield _gauge(
        "forecast_requests_per_second",
        "The most load expected within the time of a recall, with the margin.",
        status.forecast.peak_rps if fresh else None,
    )
    yield _gauge(
        "serving_rankers",
        "Rankers that every answering gateway routes to.",
        status.rankers if answering else None,
    )
    yield _gauge(
        "serving_floor_gpus",
        "GPUs that must always serve.",
        controller.lender.policy.min_serving_gpus,
    )
    yield _gauge(
        "model_refusing_gateways",
        "Gateways that cannot load the live model.",
        sum(bool(state.refusal) for state in answering) if answering else None,
    )
    yield _gauge(
        "reconcile_age_seconds",
        "Since the reconcile loop last finished a turn.",
        now_s - controller.reconciled_at_s,
    )
    yield _gauge(
        "evidence_age_seconds", "Since half of the gateways last gave counts.", evidence_age_s
    )
    yield _gauge(
        "chassis_reading_age_seconds",
        "Since the chassis last listed its GPUs.",
        cluster.chassis_silent_s() if controller.pool.training_host else None,
    )
    yield _labelled(
        "host_reading_age_seconds",
        "Since the host's agent last answered, unless the host is cordoned.",
        ["host"],
        {
            host: cluster.host_silent_s(host)
            for host in controller.ports.devices
            if host not in controller.hosts.cordoned
        },
    )
    yield _gauge("ray_up", "Whether Ray's head answers.", cluster.ray_problem is None)


def _model_metrics(
    schedule: ScheduleSettings, created: datetime | None, now: datetime
) -> Iterator[Metric]:
    age_s = (now - created).total_seconds() if created else None
    yield _gauge("model_age_seconds", "Since the model being served was made.", age_s)
    yield _gauge(
        "retraining_scheduled", "Whether schedule.nightly is set.", schedule.nightly is not None
    )


def _lending_metrics(controller: Controller, status: Status) -> Iterator[Metric]:
    """Decisions, incidents and recalls."""
    entries = controller.journal.counts
    yield _labelled(
        "decision_info",
        "The present decision.",
        ["action", "code"],
        {(status.decision.action, status.decision.code): 1},
    )
    yield _labelled(
        "decisions_total",
        "Decisions in the history. A hold counts when its reason changes.",
        ["action", "code"],
        {kind: count for kind, count in entries.items() if kind[0] in _DECISIONS},
    )
    yield _labelled(
        "incidents_total",
        "Faults in the history.",
        ["code"],
        {code: entries[action, code] for action, code in _INCIDENTS},
    )
    yield _gauge(
        "recall_deadline_seconds",
        "The time within which a recalled GPU must serve.",
        status.recall_deadline_s,
    )
    last = status.last_recall
    yield _labelled(
        "last_recall_seconds",
        "The last recall's time, by phase and in total.",
        ["phase"],
        {**last.phases_s, "total": last.took_s} if last else {},
    )
    yield _recall_durations(controller.recalls.durations_s, status.recall_deadline_s)


def _recall_durations(durations_s: Sequence[float], deadline_s: float) -> Metric:
    return HistogramMetricFamily(
        "gputide_recall_duration_seconds",
        "From a recall until all of its GPUs served.",
        buckets=[
            (floatToGoString(edge_s), sum(took_s <= edge_s for took_s in durations_s))  # type: ignore[no-untyped-call]
            for edge_s in sorted({*_RECALL_BUCKETS_S, deadline_s})
        ],
        sum_value=sum(durations_s),
    )


def _job_metrics(controller: Controller) -> Iterator[Metric]:
    states, unfinished = controller.jobs.count_by_state(), controller.jobs.unfinished()
    spanning = [job for job in unfinished if job.state == "running" and len(job.hosts) > 1]
    transports = [job.transport or "unknown" for job in spanning]
    yield _labelled(
        "jobs", "Jobs, by state.", ["state"], {s: states.get(s, 0) for s in get_args(JobState)}
    )
    yield _gauge(
        "queued_gpus",
        "The fewest GPUs on which all queued jobs could start.",
        sum(job.min_gpus for job in unfinished if job.state == "queued"),
    )
    yield _labelled(
        "jobs_across_hosts",
        "Running jobs that span hosts, by what NCCL chose between them.",
        ["transport"],
        {each: transports.count(each) for each in ("rdma", "sockets", "unknown")},
    )


def _host_metrics(controller: Controller, status: Status) -> Iterator[Metric]:
    """Which hosts are out. The alerts keep quiet about a cordoned one's gateway and GPUs."""
    states = [host.state for host in status.hosts]
    gateways = zip(controller.gateway_hosts, controller.gateways, strict=True)
    addresses = {host: urlsplit(gateway.url).netloc for host, gateway in gateways}
    yield _labelled(
        "hosts",
        "Hosts, by state.",
        ["state"],
        {state: states.count(state) for state in ("up", "silent", "cordoned")},
    )
    yield _labelled(
        "host_cordoned",
        "Whether it is cordoned. `gateway` is its gateway's address.",
        ["host", "gateway"],
        {(host.name, addresses.get(host.name, "")): host.cordoned for host in status.hosts},
    )
    yield _labelled(
        "gpu_host_cordoned",
        "1 for each GPU whose own host is cordoned.",
        ["gpu"],
        {gpu: 1 for host in status.hosts if host.cordoned for gpu in host.gpus},
    )


def _pool_metrics(controller: Controller, status: Status) -> Iterator[Metric]:
    """Where each GPU is, and whether it is where it should be."""
    uses = get_args(Use)
    cordoned = {gpu.id for gpu in status.gpus if gpu.cordoned}

    def each_gpu(name: str, meaning: str, value: Callable[[Mover], float | None]) -> Metric:
        return _labelled(name, meaning, ["gpu"], {m.gpu.id: value(m) for m in controller.movers})

    yield _labelled(
        "gpus",
        "GPUs, by use.",
        ["use"],
        {use: sum(gpu.use == use for gpu in status.gpus) for use in uses},
    )
    yield _labelled(
        "gpu_info",
        "The GPU's UUID and its present host.",
        ["gpu", "uuid", "host"],
        {(gpu.id, gpu.uuid, gpu.host or ""): 1 for gpu in status.gpus},
    )
    yield _labelled(
        "gpu_use",
        "1 for the GPU's present use, and 0 for the others.",
        ["gpu", "use"],
        {(gpu.id, use): gpu.use == use for gpu in status.gpus for use in uses},
    )
    yield each_gpu("gpu_cordoned", "Whether it is cordoned.", lambda m: m.gpu.id in cordoned)
    yield each_gpu(
        "gpu_owner_mismatch",
        "Whether the chassis has it elsewhere than where the controller left it.",
        lambda mover: mover.health.by_hand,
    )
    yield each_gpu(
        "gpu_lost",
        "Whether it has fallen off its host's bus.",
        lambda mover: _is_lost(mover, controller.cluster),
    )
    yield each_gpu(
        "gpu_move_elapsed_seconds",
        "How long its move has been under way; 0 without one.",
        lambda mover: mover.moving_s or 0,
    )
    yield _gauge(
        "move_limit_seconds",
        "The time after which a move counts as stuck.",
        max(status.recall_deadline_s, _LEAST_MOVE_LIMIT_S),
    )
    yield each_gpu(
        "gpu_recall_elapsed_seconds",
        "How long ago it was recalled, until it serves; 0 otherwise.",
        controller.recalls.awaited_s,
    )


def _is_lost(mover: Mover, cluster: ClusterState) -> bool | None:
    """Whether the GPU has fallen off its host's bus; None if the host is silent.

    A GPU that the host merely does not list is not lost: it may be released, or not yet admitted.
    """
    if not (report := cluster.recent_report(mover.host or "")):
        return None
    uuid = mover.gpu.uuid
    if any(reading.lost for reading in report.status.readings if reading.uuid == uuid):
        return True
    not_admitted = mover.step is Step.ADMIT and mover.health.problem is not None
    return not_admitted and uuid not in report.status.gpus


def _device_metrics(controller: Controller) -> Iterator[Metric]:
    """The readings of GPUs, switch ports, hosts and disks."""
    cluster, ids = controller.cluster, {gpu.uuid: gpu.id for gpu in controller.pool.gpus}
    hosts = {
        name: report.status for name in cluster.hosts if (report := cluster.recent_report(name))
    }
    gpus = (each for host in hosts.values() for each in host.readings if each.uuid in ids)
    yield from _device_families("gpu", _GPU, ["gpu"], {(ids[gpu.uuid],): gpu for gpu in gpus})
    yield from _device_families(
        "port",
        _PORT,
        ["port", "peer"],
        {(p.id, p.host or ids.get(p.gpu or "", "")): p for p in cluster.recent_ports()},
    )
    yield from _device_families(
        "host", _HOST, ["host"], {(name,): h.host for name, h in hosts.items()}
    )
    yield from _device_families(
        "disk",
        _DISK,
        ["host", "disk"],
        {(name, disk.name): disk for name, host in hosts.items() for disk in host.host.disks},
    )


def _device_families(
    device: str, table: _Table, labels: Sequence[str], readings: Mapping[tuple[str, ...], object]
) -> Iterator[Metric]:
    for name, field, meaning in table:
        values = {key: getattr(reading, field) for key, reading in readings.items()}
        yield _labelled(f"{device}_{name}", meaning, labels, values)


def _gauge(name: str, meaning: str, value: float | None) -> Metric:
    return _labelled(name, meaning, (), {(): value})


def _labelled(
    name: str, meaning: str, labels: Sequence[str], samples: Mapping[_Key, float | None]
) -> Metric:
    """A metric family: a counter if its name ends in `_total`, and otherwise a gauge."""
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"gputide_{name}", meaning, labels=labels)
    for key, value in samples.items():
        if value is not None:
            family.add_metric([key] if isinstance(key, str) else key, float(value))
    return family
