"""The second decision: which jobs get which of the GPUs that serving can spare.

Jobs choose in the order of the queue, and one that does not fit is overtaken by those that do. That
starves no large job: once it would fit without the jobs that overtook it, it displaces them.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from gputide.lending.snapshot import AWAY, HOMEWARD, GpuView, JobView, PoolView

# How many jobs are placed in one pass, so that its time does not grow with the queue.
_DEPTH = 16
# The order in which free GPUs are used: those that are furthest from serving first.
_NEAREST_TO_TRAINING = ("lent", "leaving", "trial", "serving", "returning", "recalled")

_ByHost = Mapping[str, Sequence[GpuView]]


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


class Holding(NamedTuple):
    """A job's GPUs, and how many of them would help whoever asks for them."""

    job: JobView
    gpus: int
    of_use: int


def allocate(pool: PoolView, spare: int) -> list[Grant]:
    """Shares out the GPUs that no job has. In all, `spare` may be away from serving.

    Waiting jobs go first, and running jobs grow into what is left.
    """
    away = pool.at(*AWAY)
    if not pool.waiting and spare <= len(away) and all(gpu.job for gpu in away):
        return []  # As in most turns of a loan, there is nothing to share out.
    free, most = _FreeGpus(pool, spare), max(spare, len(away))
    grants = []
    for job in islice((job for job in pool.waiting if free.may_fit(job, most)), _DEPTH):
        if grant := free.start(job) or free.displace(job):
            grants.append(grant)
    growing = (job for job in pool.borrowers if free.may_grow(job))
    return grants + [grant for job in islice(growing, _DEPTH) if (grant := free.grow(job))]


def cheapest_to_stop(holdings: Iterable[Holding], gpus: int) -> list[JobView]:
    """Jobs whose stop frees that many GPUs at little cost, or all if they have too few.

    Of two that cost the same, the one that comes later in `holdings` is taken.
    """
    chosen, freed = [], 0
    last_first = reversed(list(holdings))
    for holding in sorted(last_first, key=lambda each: _cost(each, gpus)):
        if freed >= gpus:
            break
        chosen.append(holding)
        freed += holding.of_use
    needed = []
    for holding in reversed(chosen):  # The last one may have made earlier ones needless.
        if freed - holding.of_use >= gpus:
            freed -= holding.of_use
        else:
            needed.append(holding.job)
    return needed[::-1]


def spans_hosts(job: JobView, largest_host: int) -> bool:
    """A job that one host could satisfy waits for one, so that a script for one host works."""
    return job.max_gpus > largest_host


def _cost(holding: Holding, wanted: int) -> tuple[bool, int, int, int]:
    """What a job's stop costs: its work, its priority, the GPUs that it strands, and its size."""
    job, left = holding.job, max(0, holding.gpus - wanted)
    at_work = bool(job.loan and job.loan.running and not job.loan.stopping)
    return at_work, job.priority, left if left < job.min_gpus else 0, holding.gpus


class _FreeGpus:
    """The GPUs that one pass has not yet granted."""

    def __init__(self, pool: PoolView, spare: int) -> None:
        self._held = pool.away_by_job()
        self._place = {job.id: place for place, job in enumerate(pool.jobs)}
        self._borrowers = {job.id: job for job in pool.borrowers}
        self._largest_host = max(Counter(gpu.host for gpu in pool.gpus).values(), default=0)
        on_hand = len(self._held.pop(None, ()))
        # How many more may be granted, and how many if they are all on hand: those may stay away
        # even when serving would no longer give them.
        self._room = spare - sum(map(len, self._held.values()))
        self._room_on_hand = max(self._room, on_hand)
        self._free: dict[str, list[GpuView]] = defaultdict(list)
        free = [gpu for gpu in pool.gpus if gpu.lendable and not (gpu.job and gpu.state in AWAY)]
        for gpu in sorted(free, key=lambda gpu: _NEAREST_TO_TRAINING.index(gpu.state)):
            self._free[gpu.host].append(gpu)
        # Of the borrowers: the last place in the queue, the lowest priority, the latest start.
        loans = self._borrowers.values()
        self._easiest = (
            max((self._place[job.id] for job in loans), default=-1),
            min((job.priority for job in loans), default=0),
            max((job.loan.began_s for job in loans if job.loan), default=0),
        )

    def may_fit(self, job: JobView, most: int) -> bool:
        """A quick check, so that jobs which cannot start use up none of the pass's depth."""
        if job.min_gpus <= self._room_on_hand:
            return True
        return job.min_gpus <= most and self._outranks(job, *self._easiest)

    def may_grow(self, job: JobView) -> bool:
        held = self._held[job.id]
        settled = bool(held) and all(gpu.state == "lent" for gpu in held)
        stays = job.id in self._borrowers and bool(job.loan and not job.loan.stopping)
        return stays and settled and len(held) < job.max_gpus

    def start(self, job: JobView) -> Grant | None:
        """Places a waiting job. If GPUs on hand will do, it starts on those, and may grow later."""
        hosts, most = self._hosts_for(job), min(job.max_gpus, self._room)
        ready = {host: gpus for host, gpus in hosts.items() if host in job.ready_on}
        most_on_hand = min(job.max_gpus, self._room_on_hand)
        gpus = self._choose(job, _away(ready), most_on_hand) or max(
            self._choose(job, ready, most),
            self._choose(job, hosts, most),
            self._choose(job, _away(hosts), most_on_hand),
            key=len,
        )
        return self._grant(job, gpus)

    def grow(self, job: JobView) -> Grant | None:
        own = {gpu.host for gpu in self._held[job.id]}
        hosts, wanted = self._hosts_for(job), job.max_gpus - len(self._held[job.id])
        order = sorted(hosts, key=lambda host: (host not in own, -len(hosts[host])))
        spans = spans_hosts(job, self._largest_host)
        near = [gpu for host in order if spans or host in own for gpu in hosts[host]]
        on_hand = [gpu for gpu in near if gpu.state in AWAY][: max(0, self._room_on_hand)]
        return self._grant(job, (on_hand or near[: max(0, self._room)])[:wanted])

    def displace(self, job: JobView) -> Grant | None:
        """Finds the job's minimum among the GPUs of jobs that it outranks, and holds it back."""
        rivals = [
            rival
            for rival in self._borrowers.values()
            if rival.loan
            and self._outranks(job, self._place[rival.id], rival.priority, rival.loan.began_s)
        ]
        if (victims := self._cheapest_to_clear(job, rivals)) is None:
            return None
        if not _all_away(self._choose_without(job, victims)):
            # For what it takes from serving, as many others must go back there.
            others = [self._holding(rival) for rival in rivals if rival not in victims]
            victims += cheapest_to_stop(others, job.min_gpus - self._room - self._size(victims))
        gpus = self._choose_without(job, victims)
        if not (victims and (_all_away(gpus) or len(gpus) <= self._room + self._size(victims))):
            return None
        for victim in victims:
            del self._borrowers[victim.id]
        return self._grant(job, gpus, victims)

    def _outranks(self, job: JobView, place: int, priority: int, began_s: float) -> bool:
        """Whether the job may displace a borrower: one of lower priority, or that overtook it."""
        overtook = began_s >= job.waiting_since_s
        return self._place[job.id] < place and (job.priority > priority or overtook)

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

    def _choose_without(self, job: JobView, victims: Sequence[JobView]) -> list[GpuView]:
        """The job's minimum, as it would be placed once these have stopped."""
        hosts = defaultdict(list, {host: list(gpus) for host, gpus in self._hosts_for(job).items()})
        for gpu in (gpu for victim in victims for gpu in self._held[victim.id]):
            if gpu.host not in job.unfit_hosts:
                hosts[gpu.host].insert(0, gpu)
        return self._choose(job, _away(hosts), job.min_gpus) or self._choose(
            job, hosts, job.min_gpus
        )

    def _loss(self, victims: Sequence[JobView]) -> tuple[bool, int, int]:
        at_work = [job for job in victims if job.loan and not job.loan.stopping]
        return bool(at_work), max((job.priority for job in at_work), default=0), self._size(at_work)

    def _holding(self, job: JobView, of_use: int | None = None) -> Holding:
        return Holding(job, len(self._held[job.id]), of_use or len(self._held[job.id]))

    def _size(self, jobs: Iterable[JobView]) -> int:
        return sum(len(self._held[job.id]) for job in jobs)

    def _hosts_for(self, job: JobView) -> _ByHost:
        return {host: gpus for host, gpus in self._free.items() if host not in job.unfit_hosts}

    def _choose(self, job: JobView, hosts: _ByHost, most: int) -> list[GpuView]:
        """As many GPUs as the job can have, on the fewest hosts. None if that is too few.

        Of hosts whose GPUs are equally near at hand, the fullest is taken, to keep others whole.
        """
        lots = sorted(hosts.values(), key=len, reverse=True)
        reach = lots if spans_hosts(job, self._largest_host) else lots[:1]
        if (size := min(most, sum(map(len, reach)))) < job.min_gpus:
            return []
        chosen: list[GpuView] = []
        while size > len(lots[0]):
            size -= len(lots[0])
            chosen += lots.pop(0)
        best = min(
            (lot for lot in lots if len(lot) >= size),
            key=lambda lot: (
                lot[size - 1].state in HOMEWARD,
                sum(gpu.state not in AWAY for gpu in lot[:size]),
                len(lot),
            ),
        )
        return [*chosen, *best[:size]]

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


def _away(hosts: _ByHost) -> _ByHost:
    return {host: [gpu for gpu in gpus if gpu.state in AWAY] for host, gpus in hosts.items()}
