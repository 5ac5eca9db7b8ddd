"""Tells the hosts on which jobs run which data to hold, and keeps what they answer.

The originals are listed anew each time, so an erasure that rewrites one reaches its copies.
"""

import asyncio
import math
from collections.abc import Callable, Collection, Iterable, Mapping

from gputide.base.errors import HostError
from gputide.controller.jobs.queue import JobQueue
from gputide.controller.jobs.workspace import Workspaces
from gputide.controller.ports import HostRuntime
from gputide.fabric.staging.copies import StagedCopy, Wanted

# How long GPUs are held back for a job that is being got ready. Then others may overtake it.
PATIENCE_S = 120

_HURRIED_S = 1
_LISTING_S = 30
_CHECK_S = 10
# An agent that died while it removed a copy does so when it is next asked.
_IDLE_S = 600


class Staging:
    """A job that may start soon is staged on every host, as any may have GPUs for it."""

    def __init__(
        self,
        runtimes: Mapping[str, HostRuntime],
        jobs: JobQueue,
        workspaces: Workspaces,
        clock: Callable[[], float],
    ) -> None:
        self._hosts = {name: _Copies(each, workspaces, clock) for name, each in runtimes.items()}
        self.hosts = frozenset(runtimes)
        self._jobs = jobs
        # For each prepared job, the hosts that are to hold it.
        self._holders: dict[str, list[str]] = {}
        # The hosts on which no job is to start, whatever they hold.
        self.out: frozenset[str] = frozenset()

    def has(self, job_id: str) -> bool:
        return job_id in self._holders

    def copy(self, job_id: str, host: str) -> StagedCopy | None:
        return self._hosts[host].copies.get(job_id)

    def copies(self, job_id: str) -> dict[str, StagedCopy]:
        return {host: self._hosts[host].copies[job_id] for host in self._holders.get(job_id, ())}

    def ready_on(self, job_id: str) -> frozenset[str]:
        ready = frozenset(host for host, c in self.copies(job_id).items() if c.state == "ready")
        return ready - self.out

    def unfit_hosts(self, job_id: str) -> frozenset[str]:
        """The hosts that have no room for the job, fail to stage it, or take too long."""
        holders = (host for host in self._holders.get(job_id, ()) if host not in self.out)
        return frozenset(host for host in holders if self._hosts[host].is_unfit_for(job_id))

    def took_s(self, job_id: str) -> float:
        """The time spent copying it, without waits for room or for an agent.

        A build counts while it goes on, since staging the job anew would call it off.
        """
        hosts = (self._hosts[host] for host in self._holders.get(job_id, ()))
        return max((max(host.took_s[job_id], host.busy_s(job_id)) for host in hosts), default=0)

    def add(self, job_id: str) -> None:
        """Stages the job on every host."""
        self.keep_on(job_id, self._hosts)

    def keep_on(self, job_id: str, hosts: Collection[str]) -> None:
        if set(self._holders.get(job_id, ())) == set(hosts):
            return
        for name, host in self._hosts.items():
            (host.add if name in hosts else host.drop)(job_id)
        self._holders[job_id] = [name for name in self._hosts if name in hosts]

    def drop(self, job_id: str) -> None:
        for host in self._holders.pop(job_id, ()):
            self._hosts[host].drop(job_id)

    def attend(self) -> None:
        """Asks the hosts that are due, and fails the waiting jobs that none can stage."""
        for host in self._hosts.values():
            for job_id in list(host.without_data):
                self.drop(job_id)
            host.attend()
        for job_id in {job_id for host in self._hosts.values() for job_id in host.hopeless}:
            heard = [h for h in self._holders.get(job_id, ()) if not self._hosts[h].is_silent]
            given_up = heard and all(job_id in self._hosts[host].hopeless for host in heard)
            if given_up and self._jobs.get(job_id).state == "queued":
                problem = self.copies(job_id)[heard[0]].problem
                self._jobs.finish(job_id, "failed", f"failed: {problem}")

    async def check(self, hosts: Iterable[str]) -> None:
        await asyncio.gather(*(self._hosts[host].check() for host in hosts))


class _Copies:
    """One host's copies."""

    def __init__(
        self, runtime: HostRuntime, workspaces: Workspaces, clock: Callable[[], float]
    ) -> None:
        self._runtime = runtime
        self._workspaces = workspaces
        self._clock = clock
        self.copies: dict[str, StagedCopy] = {}
        self.took_s: dict[str, float] = {}
        # Since when each job's copy, or the build of its packages, has been under way.
        self._busy_since_s: dict[str, float] = {}
        # The jobs that it will never be able to stage.
        self.hopeless: set[str] = set()
        # The jobs whose folders turned out to have no data, and so must be prepared again.
        self.without_data: set[str] = set()
        # The last call failed, so `copies` has only that problem.
        self.is_silent = False
        self._heard_s = clock()
        # Counts the changes to which jobs it is to hold: an answer from before one is void.
        self._changes = 0
        self._due_s = -math.inf
        self._task: asyncio.Task[None] | None = None
        self._listing: asyncio.Task[Wanted] | None = None
        self._turn = asyncio.Lock()

    def busy_s(self, job_id: str) -> float:
        since_s = self._busy_since_s.get(job_id)
        return 0 if since_s is None or self.is_silent else self._clock() - since_s

    def is_unfit_for(self, job_id: str) -> bool:
        is_slow = self.busy_s(job_id) > PATIENCE_S
        return self.is_silent or is_slow or self.copies[job_id].state in ("full", "failed")

    def add(self, job_id: str) -> None:
        if job_id not in self.copies:
            self.copies[job_id], self.took_s[job_id], self._heard_s = StagedCopy(), 0, self._clock()
            self._changes, self._due_s = self._changes + 1, -math.inf

    def drop(self, job_id: str) -> None:
        self.took_s.pop(job_id, None)
        self._busy_since_s.pop(job_id, None)
        self.hopeless.discard(job_id)
        self.without_data.discard(job_id)
        if self.copies.pop(job_id, None):
            self._changes, self._due_s = self._changes + 1, -math.inf

    def attend(self) -> None:
        if self._clock() >= self._due_s and (not self._task or self._task.done()):
            self._task = asyncio.create_task(self.check())

    async def check(self) -> None:
        async with self._turn:
            changes, held = self._changes, list(self.copies)
            try:
                copies = (await self._runtime.stage(await self._list(held))).copies
            except (HostError, OSError) as error:
                self.copies = dict.fromkeys(self.copies, StagedCopy(problem=str(error)))
                self.is_silent, self.hopeless = True, set()
                self._due_s = self._clock() + (_HURRIED_S if held else _CHECK_S)
                return
            if changes == self._changes:
                self._take(copies)

    async def _list(self, held: list[str]) -> Wanted:
        """Lists the jobs' data. One listing runs at a time, so a hung folder costs one thread."""
        if not self._listing or self._listing.done():
            listing = self._workspaces.in_thread(self._workspaces.listings, held)
            self._listing = asyncio.create_task(listing)
            await asyncio.wait([self._listing], timeout=_LISTING_S)
        if not self._listing.done():
            raise TimeoutError(f"the shared folder has not answered for over {_LISTING_S} s")
        return self._listing.result()

    def _take(self, copies: dict[str, StagedCopy]) -> None:
        for job_id, before in self.copies.items():
            if before == StagedCopy():
                self.took_s[job_id] += self._clock() - self._heard_s
        self.without_data = self.copies.keys() - copies.keys()
        copies = {job_id: copies.get(job_id, StagedCopy()) for job_id in self.copies}
        self.copies, self.is_silent, self._heard_s = copies, False, self._clock()
        self._busy_since_s = {
            job_id: self._busy_since_s.get(job_id, self._clock())
            for job_id, copy in copies.items()
            if copy.state == "copying"
        }
        # Room that another job's copy takes will be free again.
        others = any(copy.state in ("ready", "copying") for copy in copies.values())
        self.hopeless = {
            job_id
            for job_id, copy in copies.items()
            if copy.state == "failed" or (copy.state == "full" and not others)
        }
        pause_s = _HURRIED_S if self._busy_since_s else _CHECK_S if copies else _IDLE_S
        self._due_s = self._clock() + pause_s
