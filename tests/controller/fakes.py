"""The parts of a site that would need Ray or a network."""

import asyncio
import copy

import httpx

from gputide.controller.jobs.workspace import Workspaces
from gputide.fabric.agent.agent import Agent
from gputide.fabric.agent.api import Fence, Services
from gputide.fabric.agent.client import AgentClient
from gputide.fabric.agent.messages import Preflight
from gputide.fabric.errors import AgentSilentError
from gputide.fabric.staging.stager import Stager
from gputide.fabric.telemetry.readings import HostReading
from gputide.insight.diagnosis.diagnose import diagnose_job
from gputide.serving.control import Counts, GatewayState
from gputide.serving.errors import RayDownError, ServingError
from tests.fabric.fake_host import ChassisHardware, Disks, FakeLease

GPU_RPS = 40
CPU_RPS = 20
WARM_UP_S = 2
NOTHING_AMISS = Preflight(findings=[], versions={})


class FakeHost:
    """The real agent and fence of a host with no processes."""

    def __init__(self, chassis, name, clock, jobs, data_dirs):
        self.name = name
        self.hardware = ChassisHardware(chassis, name)
        self.down = False
        # While it is down, a call takes this long to fail.
        self.hangs_s = 0
        self.release_s = 0
        self.disks = Disks()
        self._clock = clock
        self._staging = jobs, data_dirs, self.disks.start, None, clock
        self.start_agent()

    def start_agent(self):
        self.agent, fence = Agent(self.hardware, FakeLease), Fence(self._clock)
        self.services = Services(
            self.agent,
            lambda: HostReading(cpu=0.25),
            lambda: NOTHING_AMISS,
            Stager(*self._staging),
            fence=fence,
        )


class DirectClient(AgentClient):
    """Calls it without HTTP. Each call takes a moment, as steps must take time."""

    def __init__(self, host, controller):
        self._host, self._controller = host, controller

    @property
    def _agent(self):
        return self._host.agent

    async def status(self):
        return await self._ask(self._host.services.status)

    async def leases(self):
        return {lease.name: lease for lease in await self._ask(self._agent.leases)}

    async def usage(self, name):
        return await self._ask(self._host.services.usage, name)

    async def stage(self, wanted):
        return await self._tell(self._host.services.stager.keep, wanted)

    async def claim(self):
        await self._tell(lambda: None)

    async def admit(self, gpu):
        await self._tell(self._agent.admit, gpu)

    async def release(self, gpu):
        await asyncio.sleep(self._host.release_s)
        await self._tell(self._agent.release, gpu)

    async def start_lease(self, name, request):
        await self._tell(self._agent.start_lease, name, request)

    async def end_lease(self, name):
        await self._tell(self._agent.end_lease, name)

    async def mark_warm(self, name):
        await self._tell(lambda: self._agent.lease(name).mark_warm())

    async def start_job(self, name, job):
        await self._tell(self._agent.start_job, name, job)

    async def ask_job_to_stop(self, name):
        await self._tell(lambda: self._agent.lease(name).ask_job_to_stop())

    async def _tell(self, method, *arguments):
        await self._ask(self._host.services.fence.admit, self._controller)
        return method(*arguments)

    async def _ask(self, method, *arguments):
        await asyncio.sleep(0.125)
        if self._host.down:
            await _hang(self._host)
        if self._host.down:
            raise AgentSilentError(f"the agent on {self._host.name} does not answer")
        return method(*arguments)


async def _hang(part):
    """Until the caller's timeout, or until a frozen process runs again."""
    for _ in range(int(2 * part.hangs_s)):
        if part.down:
            await asyncio.sleep(0.5)


class FakeScaler:
    def __init__(self, on_stop):
        self.replicas = {}
        self._on_stop = on_stop
        self.down = False

    async def is_up(self):
        return not self.down

    async def scale(self, gpu, replicas):
        if self.down:
            raise RayDownError("Ray Serve did not scale the ranker")
        self.replicas[gpu] = replicas
        if not replicas:
            self._on_stop(gpu)


class FakeGateway:
    """Like the real one, it vouches for a warm ranker until that leaves its table."""

    def __init__(self, clock, ranker_runs):
        self.url = f"http://gateway-{id(self)}"
        self.rps = 0
        self.miss_share = 0
        self.ranker_rps = GPU_RPS
        self.queued = 0
        self.frozen = False
        self.never_warm = set()
        self.heard_at_s = clock()
        self.down = False
        self.hangs_s = 0
        self.answers_in_s = 0.0625
        self.counts = Counts(run="first")
        self._clock = clock
        self._ranker_runs = ranker_runs
        self._counted_at_s = clock()
        self._warm_at_s = {}

    @property
    def rankers(self):
        return {gpu for gpu, at_s in self._warm_at_s.items() if at_s <= self._clock()}

    async def sync(self, routes):
        await asyncio.sleep(self.answers_in_s)
        await _hang(self)
        if self.down:
            raise ServingError("the gateway does not answer")
        self._count()
        self.heard_at_s = self._clock()
        self._warm_at_s = {
            route.gpu: self._warm_at_s.get(route.gpu, self._clock() + WARM_UP_S)
            for route in routes
            if route.gpu not in self.never_warm
            if route.gpu in self._warm_at_s or self._ranker_runs(route)
        }
        rankers = dict.fromkeys(self.rankers, GPU_RPS)
        counts = copy.copy(self.counts)
        return GatewayState("v1", rankers, CPU_RPS, counts, 1, burst_s=0.25, queued=self.queued)

    async def try_out(self, body):
        if self.down:
            raise httpx.ConnectError("refused")
        items = [{"item_id": f"item-{n}", "score": 1 / n} for n in range(1, body["k"] + 1)]
        answer = {"items": items, "model_version": "v1", "source": "gpu", "degraded": False}
        return httpx.Response(200, json=answer)

    def restart(self):
        self.counts, self._warm_at_s = Counts(run=f"at {self._clock()}"), {}
        self._counted_at_s, self.down = self._clock(), False

    async def probe(self):
        await _hang(self)
        answered = not (self.frozen or self.down)
        self.counts.good += answered
        self.counts.probes += answered

    def _count(self):
        now_s = self._clock()
        arrivals = int(self.rps * now_s) - int(self.rps * self._counted_at_s)
        # Its rankers may be slower than it says.
        capacity = CPU_RPS + self.ranker_rps * len(self.rankers)
        missed = round(arrivals * max(self.miss_share, 1 - capacity / max(self.rps, 1)))
        self._counted_at_s = now_s
        if self.frozen:
            return
        self.counts.shoppers += arrivals
        self.counts.arrivals += arrivals
        self.counts.good += arrivals - missed
        self.counts.missed += missed


class EventlessWorkspaces(Workspaces):
    """The real folders, with a line of text in place of the events."""

    error = None
    events = "the morning's events"
    exports = 0

    def __init__(self, state, config):
        super().__init__(state, config, simulated=True, export=self._write, diagnose=diagnose_job)

    def _write(self, state, data, for_model):
        if self.error:
            raise self.error
        self.exports += 1
        data.mkdir()
        (data / "events.parquet").write_text(self.events)
