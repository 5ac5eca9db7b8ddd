"""Puts the status together from what the controller last saw. Asking never waits on a device."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence

from prometheus_client.core import GaugeMetricFamily, Metric

from gputide.controller import gate
from gputide.controller.loop import Controller
from gputide.controller.routing import Routing
from gputide.controller.status import DecisionStatus, GpuStatus, Process, SloStatus, Status
from gputide.controller.traffic import Traffic
from gputide.fabric.agent.client import AgentClient
from gputide.fabric.errors import HostError
from gputide.fabric.hardware.base import GpuReading
from gputide.models.errors import ModelsError
from gputide.models.registry import Registry
from gputide.serving.control import GatewayState
from gputide.site.plan import SitePlan
from gputide.site.record import read_processes

_SLO_WINDOW_S = 60


class Reporter:
    def __init__(
        self,
        plan: SitePlan,
        controller: Controller,
        routing: Routing,
        agents: Mapping[str, AgentClient],
        clock: Callable[[], float],
    ) -> None:
        self._plan = plan
        self._controller = controller
        self._routing = routing
        self._agents = agents
        self._clock = clock
        self._registry = Registry(plan.state.models)
        self._readings: dict[str, list[GpuReading]] = {}
        self._leases: dict[str, list[Process]] = {}

    async def poll_hosts(self) -> None:
        await asyncio.gather(*map(self._poll_host, self._agents))

    def status(self) -> Status:
        plan, snapshot, decision = self._plan, self._controller.observe(), self._controller.decision
        fresh = self._clock() - snapshot.observed_at_s <= gate.STALE_AFTER_S
        gateways = self._routing.states if fresh else ()
        traffic = snapshot.traffic if fresh else Traffic()
        version, synthetic = self._model(gateways)
        window = traffic.last(_SLO_WINDOW_S)
        return Status(
            simulated=plan.simulated,
            gpus=self._gpus(),
            rankers=sum(gpu.capacity_rps > 0 for gpu in snapshot.gpus) if fresh else 0,
            model_version=version,
            synthetic_model=synthetic,
            requests_per_s=round(traffic.last(gate.RATE_WINDOW_S).rps, 1),
            capacity_rps=round(gate.capacity_without(snapshot, ()), 1) if fresh else 0,
            slo=SloStatus(
                **plan.config.slo.model_dump(),
                window_s=round(window.seconds, 1),
                requests=window.answered,
                attainment=window.attainment,
            ),
            decision=DecisionStatus.model_validate(decision, from_attributes=True),
            gateway_urls=plan.gateway_urls,
            admin_url=plan.admin_url,
            ray_address=plan.cluster.address,
            chassis_url=plan.chassis_url,
            processes=[
                *read_processes(plan.state),
                *(Process(role="gateway", pid=gateway.pid) for gateway in gateways),
                *(lease for leases in self._leases.values() for lease in leases),
            ],
        )

    def collect(self) -> Iterator[Metric]:
        status = self.status()
        gpus = GaugeMetricFamily("gputide_gpus", "GPUs, by use.", labels=["use"])
        for use in ("serving", "training", "moving", "quarantined"):
            gpus.add_metric([use], sum(gpu.use == use for gpu in status.gpus))
        yield gpus
        yield GaugeMetricFamily(
            "gputide_capacity_requests_per_second",
            "What the serving GPUs and the gateways' CPUs can score.",
            value=status.capacity_rps,
        )

    def _model(self, gateways: Sequence[GatewayState]) -> tuple[str | None, bool]:
        """Its version, and whether it is synthetic. A damaged registry must not hide the rest."""
        version = gateways[0].model_version if gateways else None
        with contextlib.suppress(ModelsError):
            version = version or self._registry.live_version()
            return version, bool(version and self._registry.info(version).synthetic)
        return version, False

    def _gpus(self) -> list[GpuStatus]:
        movers = {mover.gpu: mover for mover in self._controller.movers}
        readings = {reading.uuid: reading for host in self._readings.values() for reading in host}
        return [
            GpuStatus(
                id=gpu.id,
                uuid=gpu.uuid,
                host=movers[gpu].host,
                use=movers[gpu].use,
                step=movers[gpu].step,
                problem=movers[gpu].problem,
                telemetry=readings.get(gpu.uuid),
            )
            for gpu in self._plan.pool.gpus
        ]

    async def _poll_host(self, host: str) -> None:
        readings, leases = [], {}
        with contextlib.suppress(HostError):
            leases = await self._agents[host].leases()
            readings = (await self._agents[host].status()).readings
        self._readings[host] = readings
        self._leases[host] = [
            Process(role=f"{lease.purpose}_lease", pid=lease.pid, host=host)
            for lease in leases.values()
            if lease.state != "dead"
        ]
