"""A loan: one job's use of lent GPUs, from their gathering until its leases have ended."""

import asyncio
import logging
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from gputide.api.jobs import Job
from gputide.base.errors import GputideError, HostError
from gputide.config.credentials import new_token
from gputide.controller.devices.mover import Mover
from gputide.controller.devices.steps import lease_details
from gputide.controller.jobs.attempt import Attempt
from gputide.controller.jobs.context import JobContext
from gputide.controller.jobs.leases import LeaseDiedError, Leases
from gputide.fabric.agent.loan_watch import TAKES_EFFECT_S
from gputide.fabric.agent.messages import LeaseRequest, LeaseStatus, LoanCluster
from gputide.fabric.staging.copies import StagedCopy

log = logging.getLogger(__name__)

_JOIN_TIMEOUT_S = 180
_LEASE_RESTARTS = 2
_NAMING_S = 30


class Loan:
    """One job's use of lent GPUs. After a controller restart, it adopts the running job."""

    def __init__(self, job: Job, movers: Sequence[Mover], site: JobContext) -> None:
        adopted_id = job.ledger.loan_id if job.state == "running" else None
        self.id = adopted_id or site.jobs.next_loan_id()
        self.job = job
        self.movers = movers
        # GPUs on their way to it. The job works on until they are there, and is then restarted.
        self.gaining: list[Mover] = []
        self.leases = Leases(job.id, _by_host(job, movers, site), site.ports.runtime.hosts)
        self.attempt = Attempt(job, self.leases, site)
        self.began_s = site.clock()
        # How long its leases took to start.
        self.lease_start_s: float | None = None
        # Set if the loan, rather than its job, broke down.
        self.failure: str | None = None
        self._site = site
        # The file that names it as the job's loan, and when any earlier one is surely dead.
        self._file: Path | None = None
        self._alone_at_s = math.inf

    @property
    def stopping(self) -> bool:
        return self.attempt.stopping

    async def run(self) -> None:
        jobs = self._site.jobs
        try:
            if self.job.state == "running" or await self._start():
                await self.attempt.follow()
        except HostError as error:
            self.failure = str(error)
            jobs.broke_down(self.job.id, self.failure)
        except GputideError as error:
            jobs.finish(self.job.id, "failed", f"failed: {error}")
        except Exception as error:  # One job must not bring the controller down at every start.
            log.exception("%s failed unexpectedly", self.job.id)
            jobs.finish(self.job.id, "failed", f"failed: {error!r}; see logs/controller.log")
        await self.leases.end()

    async def _start(self) -> bool:
        """Starts the job. Returns False if the loan was called off first."""
        site, job, hosts = self._site, self.job, list(self.leases.gpus)
        if not await self._gather() or not site.staging.ready_on(job.id).issuperset(hosts):
            return False
        if not await self._take_the_job():
            return False
        copies = {host: site.staging.copy(job.id, host) or StagedCopy() for host in hosts}
        asked_s = site.clock()
        if not await self._start_leases(copies):
            return False
        self.lease_start_s = site.clock() - asked_s
        while site.clock() < self._alone_at_s and await self._wait():
            pass
        if self.stopping or site.jobs.get(job.id).finished:
            return False
        staged = {host: copy.folder for host, copy in copies.items() if copy.folder}
        site.jobs.amend(job.id, staged=staged, hosts=hosts, transport=None)
        site.jobs.start(job.id, len(self.movers), self.id)
        await self.leases.start_job(site.workspaces.launch(job))
        return True

    async def _take_the_job(self) -> bool:
        """Names this loan in the job's folder. False if it is called off first.

        An earlier attempt may live on, on a host that the controller cannot reach.
        """
        site, workspaces = self._site, self._site.workspaces
        naming = asyncio.create_task(workspaces.in_thread(workspaces.name_loan, self.job, self.id))
        try:
            async with asyncio.timeout(_NAMING_S):
                while not (await asyncio.wait([naming], timeout=site.poll_s))[0]:
                    if self.stopping:
                        return False
            self._file = naming.result()
        except OSError as error:
            why = str(error) or f"the shared folder has not answered for {_NAMING_S} s"
            raise HostError(f"its folder cannot be written: {why}") from error
        finally:
            naming.cancel()
        self._alone_at_s = site.clock() + (TAKES_EFFECT_S if self.job.attempts else 0)
        return True

    def _request(self, host: str, cluster: LoanCluster, copy: StagedCopy) -> LeaseRequest:
        request = self._site.workspaces.lease(self.job, self.leases.gpus[host], cluster, copy)
        return request.model_copy(update={"loan_file": self._file, "loan_id": self.id})

    async def _start_leases(self, copies: Mapping[str, StagedCopy]) -> bool:
        """Starts the leases, again if one dies as it starts: that costs less than a new loan."""
        for _ in range(_LEASE_RESTARTS):
            try:
                return await self._form_cluster(copies)
            except LeaseDiedError as error:
                self._site.jobs.remark(self.job.id, "start_failed", str(error))
                if self.stopping:
                    return False
        return await self._form_cluster(copies)

    async def _form_cluster(self, copies: Mapping[str, StagedCopy]) -> bool:
        """Starts the head's lease, and then those that join it."""
        leases = self.leases
        sizes = {host: len(gpus) for host, gpus in leases.gpus.items()}
        cluster = LoanCluster(token=new_token(), gpus_by_host=sizes)
        await leases.clear_the_way()
        for hosts in filter(None, ([leases.head], leases.others)):
            await leases.start({h: self._request(h, cluster, copies[h]) for h in hosts})
            if not (head := await self._until_ready([leases.head, *hosts])):
                return False
            cluster = cluster.model_copy(update={"head_address": head.address})
        return True

    async def _until_ready(self, hosts: Sequence[str]) -> LeaseStatus | None:
        """Returns the head's lease once those hosts' are ready. None if it is called off."""
        give_up_at_s = self._site.clock() + _JOIN_TIMEOUT_S
        while True:
            leases = await self.attempt.leases(dict.fromkeys(hosts))
            if not (late := [host for host, lease in leases.items() if lease.state != "ready"]):
                return leases[self.leases.head]
            if self._site.clock() > give_up_at_s:
                details = lease_details(leases[late[0]], late[0])
                raise HostError(
                    f"the training lease did not join Ray in {_JOIN_TIMEOUT_S} s{details}"
                )
            if not await self._wait():
                return None

    async def _gather(self) -> bool:
        """Waits for the GPUs, and checks the job's data meanwhile. False if it is called off."""
        site, hosts = self._site, self.leases.gpus
        checking = asyncio.create_task(site.staging.check(hosts))
        while True:
            arrived = all(mover.use == "training" for mover in self.movers)
            if arrived and checking.done() and not any(map(site.has_departures, hosts)):
                return True
            # A GPU that could not be moved turns round. The policy decides what the rest do.
            if any(mover.goal != "training" for mover in self.movers) or not await self._wait():
                return False

    async def _wait(self) -> bool:
        await asyncio.sleep(self._site.poll_s)
        return not self.stopping


def _by_host(job: Job, movers: Sequence[Mover], site: JobContext) -> dict[str, list[str]]:
    """The loan's GPUs by host, the head's first. With no GPU, any host that has the data does."""
    gpus = defaultdict(list)
    for mover in movers:
        gpus[site.pool.trains_on(mover.gpu)].append(mover.gpu.uuid)
    if job.state == "running":
        return {host: gpus[host] for host in job.hosts}
    hosts = sorted(gpus, key=lambda host: -len(gpus[host]))
    return {host: gpus[host] for host in hosts or [min(site.staging.ready_on(job.id))]}
