"""A site in virtual time: the real controller, agents, Redfish driver and simulated chassis."""

import asyncio
import contextlib
from pathlib import Path

import httpx

from gputide.controller.database import open_database
from gputide.controller.jobs import JobQueue, Submission
from gputide.controller.journal import Journal
from gputide.controller.loan import LEASE, TrainingHost
from gputide.controller.loop import Controller
from gputide.controller.mover import Mover, MoverTiming
from gputide.controller.pool import Pool, PoolGpu
from gputide.controller.routing import Routing
from gputide.lending.settings import PolicySettings
from gputide.controller.steps import Steps
from gputide.fabric.drivers.redfish_zones import RedfishZonesDriver
from gputide.fabric.simulator.app import create_app
from gputide.fabric.simulator.chassis import SimulatedChassis
from gputide.models.settings import TrainingSettings
from gputide.serving.errors import ServingError
from gputide.serving.settings import SloSettings
from gputide.state import StateFolder
from tests.controller.fakes import EventlessWorkspaces, FakeGateway, FakeHost, FakeScaler
from tests.controller.virtual_time import VirtualTimeLoop

POLICY = PolicySettings(calm_s=5, job_stop_s=10, recall_deadline_s=40)
QUIET_RPS, RUSH_RPS = 10, 90


class World:
    """gpu-1 serves on host-1, and gpu-2 on host-2, which is also the training host."""

    def __init__(self, folder):
        self.loop = VirtualTimeLoop()
        self.clock = self.loop.time
        self.state = StateFolder(folder)
        self.chassis = SimulatedChassis(2)
        gpus = tuple(PoolGpu(id=g.id, uuid=g.uuid, home=g.host) for g in self.chassis.gpus)
        self.pool = Pool(gpus=gpus, training_host="host-2")
        self.hosts = {name: FakeHost(self.chassis, name) for name in self.chassis.hosts}
        self.scaler = FakeScaler()
        self.gateway = FakeGateway(self.clock, self._ranker_runs)
        self.gateway.rps = QUIET_RPS
        self.workspaces = EventlessWorkspaces(self.state, TrainingSettings(), simulated=True)
        self.database = open_database(Path(":memory:"))
        self.journal = Journal(self.database)
        self.jobs = JobQueue(self.database, self.journal)
        self._wire = httpx.ASGITransport(create_app(self.chassis, move_s=1))

    def start_controller(self):
        self.routing = Routing([self.gateway], POLICY.calm_s, self.clock)
        driver = RedfishZonesDriver("http://127.0.0.1", self._wire)
        steps = Steps(driver, self.hosts, self.routing, self.scaler, parallel_starts=2)
        self.movers = {
            gpu.id: Mover(gpu, "host-2", steps, self.journal, MoverTiming(barred_s=60), self.clock)
            for gpu in self.pool.in_lending_order()
        }
        self.controller = Controller(
            movers=list(self.movers.values()),
            routing=self.routing,
            training_host=TrainingHost(
                self.hosts["host-2"], self.jobs, self.workspaces, self.clock
            ),
            jobs=self.jobs,
            journal=self.journal,
            policy=POLICY,
            slo=SloSettings(),
            clock=self.clock,
        )
        self.controller.recover()
        loops = [self._reconcile(), *(mover.run() for mover in self.movers.values())]
        self._tasks = [self.loop.create_task(each) for each in loops]

    def kill_controller(self):
        # Python 3.11's `wait_for` can swallow one cancellation.
        while tasks := asyncio.all_tasks(self.loop):
            for task in tasks:
                task.cancel()
            self.loop.run_until_complete(asyncio.sleep(0))

    def close(self):
        self.kill_controller()
        self.loop.run_until_complete(self.loop.shutdown_asyncgens())
        self.loop.close()
        self.database.close()

    def run_for(self, seconds):
        self.loop.run_until_complete(asyncio.sleep(seconds))
        for task in self._tasks:
            if task.done() and not task.cancelled():
                task.result()

    def run_until(self, happened, within_s=60):
        """Returns how long it took."""
        began_s = self.clock()
        while not happened():
            assert self.clock() - began_s < within_s, "\n".join(self.reasons())
            self.run_for(0.0625)
        return self.clock() - began_s

    def submit(self, gpus=2, at_most=2):
        submission = Submission(command=["train"], min_gpus=gpus, max_gpus=at_most)
        return self.jobs.submit(submission, self.controller.lendable_gpus).id

    def run_until_job_runs(self, job_id):
        """Returns the job's lease."""
        self.run_until(lambda: self.jobs.get(job_id).state == "running")
        lease = self.lease("host-2", LEASE)
        self.run_until(lambda: lease.job)
        return lease

    def lease(self, host, name):
        return self.hosts[host].agent.lease(name)

    def owners(self):
        return [gpu.host for gpu in self.chassis.gpus]

    def all_serve(self):
        """As the chassis, the hosts and the gateway see it, as well as the controller."""
        leases = [lease for host in self.hosts.values() for lease in host.agent.leases()]
        return (
            self.owners() == ["host-1", "host-2"]
            and [(each.purpose, each.state) for each in leases] == [("serving", "ready")] * 2
            and len(self.gateway.rankers) == 2
            and all(mover.use == "serving" for mover in self.movers.values())
        )

    def codes(self, action):
        return [entry.code for entry in self.journal.entries(1000) if entry.action == action]

    def reasons(self):
        return [entry.reason for entry in self.journal.entries(1000)]

    async def _reconcile(self):
        while True:
            with contextlib.suppress(ServingError):
                await self.routing.sync()
            self.controller.reconcile()
            await asyncio.sleep(0.4375)

    def _ranker_runs(self, route):
        return self.scaler.replicas.get(route.gpu) and any(
            (lease.purpose, lease.state, lease.gpus) == ("serving", "ready", [route.gpu])
            for lease in self.hosts[route.host].agent.leases()
        )
