"""The policies that `simulate` plays: gputide's own, and two that shops would otherwise use."""

import heapq
import math
from collections import deque
from datetime import datetime, tzinfo

from gputide.lending.capacity import Capacity
from gputide.lending.lender import Lender
from gputide.lending.probing import PROBES_PER_S
from gputide.lending.recall_times import MeasuredRecall
from gputide.lending.snapshot import GpuView, JobView, LoanView, PoolView
from gputide.serving.control import Counts
from gputide.tools.simulate.replay import ModelPool
from gputide.tools.simulate.site import SiteModel

_WINDOW_HOURS = 6
# The usual settings of an autoscaler.
_TARGET_UTILISATION = 0.7
_SCALE_DOWN_AFTER_S = 600


class _Job:
    """The base of each policy: a job that never ends, and restarts whenever its GPUs change."""

    def __init__(self, site: SiteModel) -> None:
        self._site = site
        self.gpus: list[int] = []
        self.began_s = 0.0
        self.stopped_s = -math.inf

    def working_gpus(self, now_s: float) -> tuple[int, float]:
        return len(self.gpus), self.began_s + self._site.job_start_s

    def _recall(self, pool: ModelPool, gpus: list[int], now_s: float) -> float:
        if set(gpus) & set(self.gpus):
            self._stop(now_s)
        return pool.recall(gpus, now_s, max(now_s, self.stopped_s))

    def _follow(self, pool: ModelPool, now_s: float) -> None:
        if (lent := pool.at("lent")) != self.gpus and "leaving" not in pool.states:
            self._stop(now_s)
            self.gpus, self.began_s = lent, max(now_s, self.stopped_s)

    def _stop(self, now_s: float) -> None:
        if self.gpus:
            self.gpus, self.stopped_s = [], now_s + self._site.job_stop_s

    def _keep(self, pool: ModelPool, serving: int, now_s: float) -> None:
        away = pool.at("leaving", "lent")
        if (short := serving - (len(pool.states) - len(away))) > 0:
            self._recall(pool, away[:short], now_s)
        elif "returning" not in pool.states:
            pool.lend(pool.at("serving")[:-short], now_s)
        self._follow(pool, now_s)


class NightWindow(_Job):
    """Lends all for six hours a day: from midnight at first, then the quietest six seen so far."""

    def __init__(self, site: SiteModel, zone: tzinfo) -> None:
        super().__init__(site)
        self._zone = zone
        self._requests, self._seconds = [0.0] * 24, [0.0] * 24
        self._first_hour = self._hour = 0

    def observe(self, now_s: float, seconds: float, requests: float, missed: float) -> None:
        self._requests[self._hour] += requests
        self._seconds[self._hour] += seconds

    def act(self, pool: ModelPool, now_s: float) -> bool:
        hour = datetime.fromtimestamp(now_s, self._zone).hour
        may_choose, self._hour = hour != self._hour and not self._is_night(), hour
        if may_choose and all(self._seconds):
            rates = [r / s for r, s in zip(self._requests, self._seconds, strict=True)] * 2
            self._first_hour = min(range(24), key=lambda h: sum(rates[h : h + _WINDOW_HOURS]))
        self._keep(pool, 0 if self._is_night() else len(pool.states), now_s)
        return False

    def _is_night(self) -> bool:
        return (self._hour - self._first_hour) % 24 < _WINDOW_HOURS


class Reactive(_Job):
    """Scales up with the present load at once, and down after a delay. It has no forecast."""

    def __init__(self, site: SiteModel) -> None:
        super().__init__(site)
        self._peaks: deque[tuple[float, float]] = deque()

    def observe(self, now_s: float, seconds: float, requests: float, missed: float) -> None:
        while self._peaks and self._peaks[-1][1] <= requests / seconds:
            self._peaks.pop()
        self._peaks.append((now_s, requests / seconds))
        while self._peaks[0][0] < now_s - _SCALE_DOWN_AFTER_S:
            self._peaks.popleft()

    def act(self, pool: ModelPool, now_s: float) -> bool:
        site = self._site
        needed = math.ceil((self._peaks[0][1] / _TARGET_UTILISATION - site.cpu_rps) / site.gpu_rps)
        self._keep(pool, min(site.gpus, max(0, needed)), now_s)
        return False


class Gputide(_Job):
    """Stands in for the controller and a gateway, around the production `Lender`."""

    def __init__(self, site: SiteModel, lender: Lender) -> None:
        super().__init__(site)
        self._lender = lender
        self._capacity = Capacity(site.cpu_rps, lone_s=site.lone_s, burst_s=site.burst_s)
        # Where each GPU trains.
        self._hosts = ["" if site.chassis else str(site.host_of(n)) for n in range(site.gpus)]
        self._job = JobView("the job", 1, site.gpus, ready_on=frozenset(self._hosts))
        self._requests = self._answers = self._missed = 0.0
        # When each recall under way will end, and what will then have been measured.
        self._recalls: list[tuple[float, MeasuredRecall]] = []
        self._views: dict[tuple[str, ...], tuple[GpuView, ...]] = {}

    def observe(self, now_s: float, seconds: float, requests: float, missed: float) -> None:
        self._requests += requests
        self._answers += max(requests, PROBES_PER_S * seconds) - missed
        self._missed += missed
        arrivals = int(self._requests)
        counts = Counts("", arrivals, arrivals, int(self._answers), int(self._missed))
        self._lender.record(now_s, now_s, [counts], queued=0)

    def act(self, pool: ModelPool, now_s: float) -> bool:
        while self._recalls and self._recalls[0][0] <= now_s:
            self._lender.recall_estimate.learn(heapq.heappop(self._recalls)[1])
        self._follow(pool, now_s)  # As on a site, a job that has its new GPUs restarts first.
        if self.stopped_s > -math.inf:  # Like a site, it knows a restart's cost only after one.
            self._lender.measured_restart(self._site.job_stop_s + self._site.job_start_s)
        loan = LoanView(self.began_s) if pool.at("leaving", "lent") else None
        view = PoolView(self._view(pool), self._capacity, (self._job._replace(loan=loan),))
        decision = self._lender.decide(view, now_s, now_s)
        gpus = list(map(int, decision.gpus))
        if decision.action == "recall":
            if (home_s := self._recall(pool, gpus, now_s)) > now_s:
                site, stop_s = self._site, max(0.0, self.stopped_s - now_s)
                move_s = site.move_s if max(gpus) >= site.unmoved else None
                recall = MeasuredRecall(len(gpus), home_s - now_s, stop_s, move_s, site.start_s)
                heapq.heappush(self._recalls, (home_s, recall))
        elif (decision.action, decision.code) == ("lend", "trial"):
            pool.try_without(gpus)
        elif decision.action == "lend":
            pool.lend(gpus, now_s)
        self._follow(pool, now_s)
        return "trial" in pool.states

    def _view(self, pool: ModelPool) -> tuple[GpuView, ...]:
        if (states := tuple(pool.states)) not in self._views:
            rps, jobs = self._site.gpu_rps, dict.fromkeys(("leaving", "lent"), self._job.id)
            self._views[states] = tuple(
                GpuView(str(n), state, rps, host=self._hosts[n], job=jobs.get(state))
                for n, state in enumerate(states)
            )
        return self._views[states]
