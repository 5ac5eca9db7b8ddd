"""A site in virtual time: the real controller, agents, Redfish driver and simulated chassis."""

import asyncio
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx

from gputide.admin.overrides import OverrideService
from gputide.api.jobs import Submission
from gputide.api.overrides import OverrideRequest
from gputide.config.loading import load_config
from gputide.config.plan import Pool, PoolGpu
from gputide.config.state import StateFolder
from gputide.controller.devices.mover import MoverTiming
from gputide.controller.journal.database import open_database
from gputide.controller.loop import Controller
from gputide.controller.ports import Ports, Runtime
from gputide.fabric.drivers.base import ChassisSettings
from gputide.fabric.drivers.fixed import FixedFabric
from gputide.fabric.drivers.loader import open_driver
from gputide.fabric.simulator.app import create_app
from gputide.fabric.simulator.chassis import SimulatedChassis
from gputide.insight.telemetry.recorder import Recorder
from tests.controller.fakes import (
    DirectClient,
    EventlessWorkspaces,
    FakeGateway,
    FakeHost,
    FakeScaler,
)
from tests.controller.virtual_time import VirtualTimeLoop

SETTINGS = [
    *("policy.calm_s=5", "policy.trial_s=3", "policy.job_stop_s=10", "policy.recall_deadline_s=40"),
    "schedule.timezone=Europe/Berlin",
]
POLICY = load_config(None, SETTINGS).policy
QUIET_RPS, RUSH_RPS = 10, 85
OPENING = datetime(2026, 11, 2, 12, tzinfo=UTC)


class PatientWire(httpx.ASGITransport):
    """As a chassis does, it finishes a write whose sender has died."""

    def __init__(self, app):
        super().__init__(app)
        self.writes = set()

    async def handle_async_request(self, request):
        handling = super().handle_async_request(request)
        if request.method == "GET":
            return await handling
        self.writes.add(write := asyncio.create_task(handling))
        return await asyncio.shield(write)


class World:
    """gpu-1 serves on host-1, and so on. The last host is also the training host.

    With `hosts`, that many share the GPUs, each has a gateway, and there is no chassis.
    """

    def __init__(self, folder, *settings, gpus=2, move_s=1, hosts=None):
        self.loop = VirtualTimeLoop()
        self.clock = self.loop.time
        self.config = load_config(None, [*SETTINGS, *settings])
        self.state = StateFolder(folder)
        # On a site with no chassis it only keeps account of who holds each GPU.
        self.chassis = SimulatedChassis(gpus)
        if hosts:
            self.chassis.hosts = tuple(f"host-{n}" for n in range(1, hosts + 1))
            for number, gpu in enumerate(self.chassis.gpus):
                gpu.host = self.chassis.hosts[number * hosts // gpus]
        pooled = tuple(PoolGpu(id=g.id, uuid=g.uuid, home=g.host) for g in self.chassis.gpus)
        self.pool = Pool(gpus=pooled, training_host=None if hosts else pooled[-1].home)
        self.hosts = {
            name: FakeHost(
                self.chassis, name, self.clock, self.state.jobs, self.config.agent.data_dirs
            )
            for name in self.chassis.hosts
        }
        self.scaler = FakeScaler(self._check_drained)
        self.stopped_under_traffic = []
        self.gateways = [FakeGateway(self.clock, self.ranker_runs) for _ in range(hosts or 1)]
        self.gateway = self.gateways[0]
        self.gateway.rps = QUIET_RPS
        self.workspaces = EventlessWorkspaces(self.state, self.config)
        # Not in the state folder, which several worlds may share.
        self._scratch = tempfile.TemporaryDirectory()
        self.database = open_database(Path(self._scratch.name, "journal.sqlite"))
        self.database.execute("PRAGMA synchronous = OFF")
        self._wire = PatientWire(create_app(self.chassis, move_s))

    def now(self):
        return OPENING + timedelta(seconds=self.clock())

    def start_controller(self, name="control:/state"):
        agents = {host.name: DirectClient(host, name) for host in self.hosts.values()}
        if self.pool.training_host:
            fabric, starts = open_driver(ChassisSettings(url="http://127.0.0.1"), self._wire), 2
        else:
            fabric, starts = FixedFabric(self.pool.at_home()), 2 * len(agents)
        self.ports = Ports(fabric, agents, Runtime(agents, self.scaler, starts))
        self.controller = controller = Controller(
            self.config,
            self.pool,
            self.ports,
            dict(zip(self.hosts, self.gateways, strict=False)),
            database=self.database,
            workspaces=self.workspaces,
            clock=self.clock,
            now=self.now,
            timing=MoverTiming(barred_s=60),
        )
        self.journal, self.jobs, self.routing = (
            controller.journal,
            controller.jobs,
            controller.routing,
        )
        self.movers = {mover.gpu.id: mover for mover in controller.movers}
        self.overrides = OverrideService(controller)
        # A test that needs stored telemetry runs it.
        self.recorder = Recorder(controller, self.state, simulated=True)
        self.loop.run_until_complete(controller.recover())
        self._running = self.loop.create_task(controller.run())

    def call(self, function, *arguments):
        """Runs it on the loop, as the admin API would."""

        async def on_the_loop():
            return function(*arguments)

        return self.loop.run_until_complete(on_the_loop())

    def order(self, kind, **fields):
        return self.call(self.overrides.add, OverrideRequest(kind=kind, **fields))

    def kill_controller(self):
        # Python 3.11's `wait_for` can swallow one cancellation.
        while tasks := asyncio.all_tasks(self.loop) - self._wire.writes:
            for task in tasks:
                task.cancel()
            self.loop.run_until_complete(asyncio.sleep(0))

    def cut_off(self, name, hangs=False):
        """Its agent and its gateway refuse calls, or leave them to time out."""
        for part, timeout_s in self._parts_of(name):
            part.down, part.hangs_s = True, hangs * timeout_s

    def reconnect(self, name):
        for part, _ in self._parts_of(name):
            part.down = False

    def reboot(self, name):
        """It comes back with no lease."""
        for lease in self.hosts[name].agent.leases():
            self.hosts[name].agent.end_lease(lease.name)
        self.reconnect(name)
        for gateway, _ in self._parts_of(name)[1:]:
            gateway.restart()

    def _parts_of(self, name):
        number = list(self.hosts).index(name)
        return [(self.hosts[name], 60), *((g, 2) for g in self.gateways[number : number + 1])]

    def close(self):
        self._wire.writes.clear()
        self.kill_controller()
        self.loop.run_until_complete(self.loop.shutdown_asyncgens())
        self.loop.close()
        self.database.close()
        self._scratch.cleanup()

    def run_for(self, seconds):
        self.loop.run_until_complete(asyncio.sleep(seconds))
        if self._running.done() and not self._running.cancelled():
            self._running.result()

    def run_until(self, happened, within_s=60):
        """Returns how long it took."""
        began_s = self.clock()
        while not happened():
            assert self.clock() - began_s < within_s, "\n".join(self.reasons())
            self.run_for(0.0625)
        return self.clock() - began_s

    def submit(self, gpus=2, at_most=2, command=("train",), **fields):
        submission = Submission(command=command, min_gpus=gpus, max_gpus=at_most, **fields)
        return self.jobs.submit(submission, self.controller.lendable_gpus).id

    def run_until_job_runs(self, job_id):
        """Returns the job's lease."""
        self.run_until(lambda: self.jobs.get(job_id).state == "running")
        lease = self.lease(self.jobs.get(job_id).hosts[0], job_id)
        self.run_until(lambda: lease.job)
        return lease

    def lease(self, host, name):
        return self.hosts[host].agent.lease(name)

    def leases_of(self, job_id):
        """The job's leases, by host."""
        agents = {name: host.agent for name, host in self.hosts.items()}
        return {
            name: agent.lease(job_id)
            for name, agent in agents.items()
            if any(lease.name == job_id for lease in agent.leases())
        }

    def owners(self):
        return [gpu.host for gpu in self.chassis.gpus]

    def all_serve(self):
        """As the chassis, the hosts and the gateway see it, as well as the controller."""
        leases = [lease for host in self.hosts.values() for lease in host.agent.leases()]
        gpus = len(self.pool.gpus)
        return (
            self.owners() == [gpu.home for gpu in self.pool.gpus]
            and [(each.purpose, each.state) for each in leases] == [("serving", "ready")] * gpus
            and len(self.gateway.rankers) == gpus
            and all(mover.use == "serving" for mover in self.movers.values())
        )

    def uses(self):
        return [self.movers[gpu.id].use for gpu in self.pool.gpus]

    def codes(self, action):
        return [entry.code for entry in self.journal.entries(10**6) if entry.action == action]

    def reasons(self):
        return [entry.reason for entry in self.journal.entries(10**6)]

    def _check_drained(self, gpu):
        """A gateway that cannot be told falls back by itself."""
        if gpu in self.gateway.rankers and self.clock() - self.gateway.heard_at_s < 0.5:
            self.stopped_under_traffic.append(gpu)

    def ranker_runs(self, route):
        return self.scaler.replicas.get(route.gpu) and any(
            (lease.purpose, lease.state, lease.gpus) == ("serving", "ready", [route.gpu])
            for lease in self.hosts[route.host].agent.leases()
        )
