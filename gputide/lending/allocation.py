"""The second decision: which jobs get which of the GPUs that serving can spare.

Jobs choose in the order of the queue, and one that does not fit is overtaken by those that do. That
starves no large job: once it would fit without the jobs that overtook it, it displaces them.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from gputide.lending.placement import ByHost, only_away, place, spans_hosts
from gputide.lending.snapshot import AWAY, GpuView, JobView, PoolView
from gputide.lending.stopping import Holding, cheapest_to_stop

# How many jobs are placed in one pass, so that its time does not grow with the queue.
_DEPTH = 16
# The order in which free GPUs are used: those that are furthest from serving first.
_NEAREST_TO_TRAINING = ("lent", "leaving", "trial", "serving", "returning", "recalled")


class Grant(NamedTuple):
    """The GPUs that a waiting job is to start on, or that a running one is to gain."""

    job: JobView
    gpus: tuple[GpuView, ...]
    # The jobs that must stop first.
    displaces: tuple[JobView, ...] = ()

    @property
    def ready(self) -> bool:
        return all(gpu.host in self.job.ready_on for gpu in self.gpus)

    @property
    def from_serving(self) -> list[GpuView]:
        """Those of its GPUs that need the gate's leave."""
        return [gpu for gpu in self.gpus if gpu.state not in AWAY]


class _Standing(NamedTuple):
    """What decides whether a borrower may be displaced."""

    place: int
    priority: int
    began_s: float


def allocate(pool: PoolView, spare: int) -> list[Grant]:
    """Shares out the GPUs that no job has. In all, `spare` may be away from serving.

    Waiting jobs go first, and running jobs grow into what is left.
    """
    away = pool.at(*AWAY)
    if not pool.waiting and spare <= len(away) and all(gpu.job for gpu in away):
        return []  # As in most turns of a loan, there is nothing to share out.
    sharing = _Sharing(pool, spare)
    grants = list(islice(sharing.starts(pool.waiting), _DEPTH))
    growing = islice(filter(sharing.may_grow, pool.borrowers), _DEPTH)
    return grants + [grant for job in growing if (grant := sharing.grow(job))]


class _Sharing:
    """One pass through the queue. It keeps account of what it has not yet granted."""

    def __init__(self, pool: PoolView, spare: int) -> None:
        self._held = pool.away_by_job()
        self._most_away = max(spare, sum(map(len, self._held.values())))
        on_hand = len(self._held.pop(None, ()))
        # How many more may be granted, and how many if they are all on hand: those may stay away
        # even when serving would no longer give them.
        self._room = spare - sum(map(len, self._held.values()))
        self._room_on_hand = max(self._room, on_hand)
        self._largest_host = max(Counter(gpu.host for gpu in pool.gpus).values(), default=0)
        self._free: dict[str, list[GpuView]] = defaultdict(list)
        free = filter(_is_free, pool.gpus)
        for gpu in sorted(free, key=lambda gpu: _NEAREST_TO_TRAINING.index(gpu.state)):
            self._free[gpu.host].append(gpu)

        self._places = {job.id: number for number, job in enumerate(pool.jobs)}
        # Those that no grant displaces yet.
        self._borrowers = {job.id: job for job in pool.borrowers}
        self._standings = {
            job.id: _Standing(self._places[job.id], job.priority, job.loan.began_s)
            for job in pool.jobs
            if job.loan
        }
        # The worst of each: a job that does not outrank this outranks no borrower.
        self._weakest = _Standing(
            max((each.place for each in self._standings.values()), default=-1),
            min((each.priority for each in self._standings.values()), default=0),
            max((each.began_s for each in self._standings.values()), default=0),
        )

    def starts(self, waiting: Iterable[JobView]) -> Iterator[Grant]:
        """Grants for waiting jobs. Those that get none cost little, so that a queue may be long.

        Once a job has got none, nor can a later one of its shape, unless it has waited for longer.
        """
        refused_since_s: dict[object, float] = {}
        for job in filter(self._may_fit, waiting):
            shape = job.min_gpus, spans_hosts(job, self._largest_host), job.unfit_hosts
            if job.waiting_since_s >= refused_since_s.get(shape, math.inf):
                continue
            if grant := self._start(job) or self._displace(job):
                yield grant
            else:
                refused_since_s[shape] = job.waiting_since_s

    def may_grow(self, job: JobView) -> bool:
        held = self._held[job.id]
        settled = bool(held) and all(gpu.state == "lent" for gpu in held)
        stays = job.id in self._borrowers and bool(job.loan and not job.loan.stopping)
        return stays and settled and len(held) < job.max_gpus

    def grow(self, job: JobView) -> Grant | None:
        own = {gpu.host for gpu in self._held[job.id]}
        hosts, wanted = self._hosts_for(job), job.max_gpus - len(self._held[job.id])
        order = sorted(hosts, key=lambda host: (host not in own, -len(hosts[host])))
        spans = spans_hosts(job, self._largest_host)
        near = [gpu for host in order if spans or host in own for gpu in hosts[host]]
        on_hand = [gpu for gpu in near if gpu.state in AWAY][: max(0, self._room_on_hand)]
        return self._grant(job, (on_hand or near[: max(0, self._room)])[:wanted])

    def _may_fit(self, job: JobView) -> bool:
        if job.min_gpus <= self._room_on_hand:
            return True
        return job.min_gpus <= self._most_away and self._outranks(job, self._weakest)

    def _start(self, job: JobView) -> Grant | None:
        """Places a waiting job. If GPUs on hand will do, it starts on those, and may grow later."""
        hosts, most = self._hosts_for(job), min(job.max_gpus, self._room)
        ready = {host: gpus for host, gpus in hosts.items() if host in job.ready_on}
        most_on_hand = min(job.max_gpus, self._room_on_hand)
        gpus = self._place(job, only_away(ready), most_on_hand) or max(
            self._place(job, ready, most),
            self._place(job, hosts, most),
            self._place(job, only_away(hosts), most_on_hand),
            key=len,
        )
        return self._grant(job, gpus)

    def _displace(self, job: JobView) -> Grant | None:
        """Finds the job's minimum among the GPUs of jobs that it outranks, and holds it back."""
        borrowers = self._borrowers.values()
        rivals = [each for each in borrowers if self._outranks(job, self._standings[each.id])]
        if (victims := self._cheapest_to_clear(job, rivals)) is None:
            return None
        if not _all_away(self._place_without(job, victims)):
            # For what it takes from serving, as many others must go back there.
            others = [self._holding(rival) for rival in rivals if rival not in victims]
            victims += cheapest_to_stop(others, job.min_gpus - self._room - self._size(victims))
        gpus = self._place_without(job, victims)
        if not (victims and (_all_away(gpus) or len(gpus) <= self._room + self._size(victims))):
            return None
        for victim in victims:
            del self._borrowers[victim.id]
        return self._grant(job, gpus, victims)

    def _outranks(self, job: JobView, rival: _Standing) -> bool:
        """Whether the job may displace a borrower: one of lower priority, or that overtook it."""
        overtook = rival.began_s >= job.waiting_since_s
        return self._places[job.id] < rival.place and (job.priority > rival.priority or overtook)

    def _cheapest_to_clear(self, job: JobView, rivals: Sequence[JobView]) -> list[JobView] | None:
        """Who must stop to leave the job's minimum free where it can run. None if none can."""
        spans = spans_hosts(job, self._largest_host)
        # By where the job could run: each host, or for a job that spans hosts, all as one.
        free: Counter[str] = Counter()
        held: dict[str, Counter[str]] = defaultdict(Counter)
        for host, gpus in self._hosts_for(job).items():
            free["" if spans else host] += len(gpus)
        for rival in rivals:
            for gpu in self._held[rival.id]:
                if gpu.host not in job.unfit_hosts:
                    held["" if spans else gpu.host][rival.id] += 1
        ways = [
            cheapest_to_stop(
                (self._holding(self._borrowers[name], n) for name, n in held[area].items()), short
            )
            for area in dict.fromkeys([*free, *held])
            if (short := job.min_gpus - free[area]) <= held[area].total()
        ]
        return min(ways, key=self._loss, default=None)

    def _place_without(self, job: JobView, victims: Sequence[JobView]) -> list[GpuView]:
        """The job's minimum, as it would be placed once these have stopped."""
        hosts = defaultdict(list, {host: list(gpus) for host, gpus in self._hosts_for(job).items()})
        for gpu in (gpu for victim in victims for gpu in self._held[victim.id]):
            if gpu.host not in job.unfit_hosts:
                hosts[gpu.host].insert(0, gpu)
        on_hand = self._place(job, only_away(hosts), job.min_gpus)
        return on_hand or self._place(job, hosts, job.min_gpus)

    def _loss(self, victims: Sequence[JobView]) -> tuple[bool, int, int]:
        at_work = [job for job in victims if job.loan and not job.loan.stopping]
        return bool(at_work), max((job.priority for job in at_work), default=0), self._size(at_work)

    def _holding(self, job: JobView, of_use: int | None = None) -> Holding:
        return Holding(job, len(self._held[job.id]), of_use or len(self._held[job.id]))

    def _size(self, jobs: Iterable[JobView]) -> int:
        return sum(len(self._held[job.id]) for job in jobs)

    def _hosts_for(self, job: JobView) -> ByHost:
        return {host: gpus for host, gpus in self._free.items() if host not in job.unfit_hosts}

    def _place(self, job: JobView, hosts: ByHost, most: int) -> list[GpuView]:
        return place(job, hosts, most, self._largest_host)

    def _grant(
        self, job: JobView, gpus: Sequence[GpuView], victims: Sequence[JobView] = ()
    ) -> Grant | None:
        taken = {gpu.uuid for gpu in gpus}
        for host in {gpu.host for gpu in gpus}:
            self._free[host] = [gpu for gpu in self._free[host] if gpu.uuid not in taken]
        more_away = max(0, len(gpus) - self._size(victims))
        self._room -= more_away
        self._room_on_hand -= more_away
        return Grant(job, tuple(gpus), tuple(victims)) if gpus else None


def _all_away(gpus: Sequence[GpuView]) -> bool:
    return all(gpu.state in AWAY for gpu in gpus)


def _is_free(gpu: GpuView) -> bool:
    return gpu.lendable and not gpu.is_stuck and not (gpu.job and gpu.state in AWAY)
