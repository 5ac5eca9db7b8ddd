"""Puts the status together from what the controller last saw. Asking never waits on a device."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from prometheus_client.core import Metric

from gputide.admin.hosts import site_hosts
from gputide.admin.metrics import controller_metrics
from gputide.api.site_record import read_processes
from gputide.api.status import (
    CapacityStatus,
    DecisionStatus,
    ForecastStatus,
    GpuStatus,
    HostTelemetry,
    Process,
    SiteHost,
    SloStatus,
    Status,
    Telemetry,
)
from gputide.config.plan import SitePlan
from gputide.controller.cluster import ClusterState
from gputide.controller.loop import Controller
from gputide.insight.telemetry.recorder import Recorder
from gputide.lending import gate
from gputide.lending.capacity import Capacity
from gputide.lending.snapshot import PoolView
from gputide.lending.traffic import RATE_WINDOW_S, Window
from gputide.models.errors import ModelsError
from gputide.models.registry.versions import ModelInfo, Registry
from gputide.serving.control import GatewayState

_SLO_WINDOW_S = 60


class StatusReporter:
    """Answers for the status, the GPUs and their telemetry. It is also Prometheus's collector."""

    def __init__(self, plan: SitePlan, controller: Controller, recorder: Recorder) -> None:
        self._plan = plan
        self._recorder = recorder
        self._controller = controller
        self._registry = Registry(plan.state.models)
        self._live_version: str | None = None
        self._registry_problem: str | None = None
        self._models: dict[str, ModelInfo] = {}

    def status(self) -> Status:
        plan, snapshot, decision = self._plan, self._controller.observe(), self._controller.decision
        controller, outlook = self._controller, snapshot.outlook
        silent_s = controller.clock() - snapshot.evidence.observed_at_s
        fresh = silent_s <= gate.STALE_AFTER_S
        gateways = [state for state in controller.routing.heard.values() if state]
        pool = snapshot.pool if fresh else PoolView((), Capacity())
        version, synthetic = self._model(gateways)
        window = controller.lender.traffic.last(_SLO_WINDOW_S) if fresh else Window()
        load = controller.lender.traffic.last(RATE_WINDOW_S)
        counted_rps = (load.arrivals - load.assumed) / max(load.seconds, RATE_WINDOW_S)
        rankers_rps, gateway_rps = pool.rankers_rps("serving"), pool.capacity.gateway_rps
        problems = {*self._gateway_problems(silent_s), *controller.cluster.problems()}
        hosts = self.hosts()
        problems.update(host.note for host in hosts if host.note and not host.cordoned)
        problems.update(controller.journal_health.problems())
        problems.update(filter(None, [self._recorder.problem, self._registry_problem]))
        # A gateway lists a silent host's ranker as warm until a call to it fails.
        silent, movers = controller.cluster.silent_hosts(), self._controller.movers
        serving = {m.gpu.uuid for m in movers if m.use == "serving" and m.host not in silent}
        return Status(
            simulated=plan.simulated,
            gpus=self.gpus(),
            hosts=hosts,
            rankers=len(serving & controller.routing.warm),
            model_version=version,
            synthetic_model=synthetic,
            requests_per_s=round(counted_rps, 1) if fresh else 0,
            capacity_rps=round(pool.capacity.holds_rps(rankers_rps, plan.config.slo), 1),
            measured=CapacityStatus(
                rankers_rps=round(rankers_rps, 1),
                cpu_rps=round(pool.capacity.cpu_rps, 1),
                gateway_rps=round(gateway_rps, 1) if 0 < gateway_rps < math.inf else None,
                cpu_recall=min(
                    (g.cpu_recall for g in gateways if g.cpu_recall is not None), default=None
                ),
            ),
            forecast=ForecastStatus(
                peak_rps=round(outlook.soon_rps, 1),
                margin_rps=round(outlook.margin_rps, 1),
                horizon_s=round(outlook.horizon_s, 1),
                history_days=round(controller.lender.forecaster.season.days, 2),
            ),
            slo=SloStatus(
                **plan.config.slo.model_dump(),
                window_s=round(window.seconds, 1),
                requests=window.answered,
                shoppers=window.answered - window.tests - window.probes,
                tests=window.tests,
                probes=window.probes,
                attainment=window.attainment,
            ),
            decision=DecisionStatus(
                action=decision.action,
                code=decision.code,
                reason=decision.reason,
                would_change=controller.lender.would_change(decision, snapshot, controller.clock()),
            ),
            shadow=snapshot.pool.shadow,
            overrides=controller.overrides.standing(),
            recall_deadline_s=plan.config.policy.recall_deadline_s,
            last_recall=self._controller.recalls.last,
            problems=sorted(problems),
            gateway_urls=plan.gateway_urls,
            admin_url=plan.admin_url,
            ray_address=plan.cluster.address,
            chassis_url=plan.chassis_url,
            processes=[
                *read_processes(plan.state),
                *self._gateway_processes(),
                *self._leases(),
            ],
        )

    def hosts(self) -> list[SiteHost]:
        return site_hosts(self._controller)

    def gpus(self) -> list[GpuStatus]:
        movers, cluster = (
            {mover.gpu: mover for mover in self._controller.movers},
            self._controller.cluster,
        )
        cordoned = {override.gpu for override in self._controller.overrides.in_force("cordon")}
        borrowers, hosts = self._controller.runner.borrowers(), self._controller.hosts
        return [
            GpuStatus(
                id=mover.gpu.id,
                uuid=mover.gpu.uuid,
                chassis_id=mover.gpu.chassis_id,
                host=mover.host,
                use=mover.use,
                job=borrowers[mover].job.id if mover in borrowers else None,
                cordoned=mover.gpu.id in cordoned or mover.gpu.home in hosts.cordoned,
                step="trial" if mover.state == "trial" else mover.step,
                problem=mover.health.problem or cluster.host_problem(mover.host or ""),
                way_back=mover.health.way_back,
                telemetry=cluster.reading(mover.gpu.uuid),
            )
            for mover in map(movers.__getitem__, self._plan.pool.gpus)
        ]

    def telemetry(self) -> Telemetry:
        cluster = self._controller.cluster
        return Telemetry(
            simulated=self._plan.simulated,
            gpus=self.gpus(),
            ports=cluster.ports,
            hosts=[_host_telemetry(name, cluster) for name in self._controller.ports.devices],
        )

    def collect(self) -> Iterator[Metric]:
        status = self.status()
        model = self._models.get(status.model_version or "")
        schedule, created = self._plan.config.schedule, model.created if model else None
        return controller_metrics(self._controller, status, schedule, created)

    def _model(self, gateways: Sequence[GatewayState]) -> tuple[str | None, bool]:
        """The served model's version, and whether it is synthetic."""
        version = gateways[0].model_version if gateways else self._live_version
        return version, version in self._models and self._models[version].synthetic

    def read_registry(self) -> None:
        """Refreshes what is known of the models. Call it in a thread: a shared folder can hang.

        Errors are suppressed, so that one damaged model does not hide the rest.
        """
        with contextlib.suppress(ModelsError, OSError):
            self._registry_problem = self._registry.problem()
            self._live_version = self._registry.live_version()
        served = {state.model_version for state in self._controller.routing.heard.values() if state}
        for version in {self._live_version, *served}:
            with contextlib.suppress(ModelsError, OSError):
                if version and version not in self._models:  # A version never changes.
                    self._models[version] = self._registry.info(version)

    def _gateway_problems(self, silent_s: float) -> Iterator[str]:
        heard = self._controller.routing.heard
        if silent_s > gate.STALE_AFTER_S:
            yield (
                f"under half of the gateways have answered for {silent_s:.0f} s, so no GPU is "
                "lent; see logs/gateway-*.log"
            )
        for url, state in heard.items():
            if state and state.store_problem:
                yield state.store_problem
            if refusal := state and state.refusal:
                # All gateways call the same rankers, so their word makes one problem.
                who = "the rankers" if refusal.by_rankers else f"the gateway at {url}"
                yield f"{who} cannot load model {refusal.version}: {refusal.error}"
            if state and state.stand_in:
                yield f"the gateway at {url} runs without Ray, and so only on its CPU"

    def _gateway_processes(self) -> Iterator[Process]:
        controller = self._controller
        for host, gateway in zip(controller.gateway_hosts, controller.gateways, strict=True):
            if state := controller.routing.heard.get(gateway.url):
                yield Process(role="gateway", pid=state.pid, host=host)

    def _leases(self) -> Iterator[Process]:
        for host, report in self._controller.cluster.hosts.items():
            for lease in report.leases.values():
                if lease.state != "dead":
                    yield Process(role=f"{lease.purpose}_lease", pid=lease.pid, host=host)


def _host_telemetry(name: str, cluster: ClusterState) -> HostTelemetry:
    """A host's readings. One that does not answer has none, rather than old ones."""
    if not (report := cluster.hosts.get(name)):
        return HostTelemetry(name=name, problem=cluster.host_problems.get(name))
    time = datetime.fromtimestamp(report.status.time, UTC)
    return HostTelemetry(name=name, time=time, telemetry=report.status.host)
