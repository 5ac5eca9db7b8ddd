"""Four GPUs of 40 req/s and a CPU of 20. Without them the site holds 16 req/s; with one, 55."""

import copy

from gputide.config.loading import load_config
from gputide.lending.capacity import Capacity
from gputide.lending.lender import Lender
from gputide.lending.recall_times import ReturnTime
from gputide.lending.season import Season
from gputide.lending.snapshot import GpuView, JobView, LoanView, PoolView
from gputide.serving.control import Counts

CAPACITY = Capacity(cpu_rps=20, burst_s=0.25)
STAGES = {"S": "serving", "T": "trial", "V": "leaving", "L": "lent", "R": "returning"}
STAGES["Q"] = "quarantined"


def pool(states, wants=(1, 4), kept="", barred="", **fields):
    """A letter of `STAGES` for each of the GPUs a, b, c and d. With one lent, a loan runs."""
    loan = fields.pop("loan", LoanView(began_s=-1e6) if "L" in states else None)
    gpus = tuple(
        GpuView(
            name,
            STAGES[state],
            40,
            name in barred,
            "a cordon" if name in kept else "",
            job="job-1" if loan and state in "LV" else None,
        )
        for name, state in zip("abcdefgh", states, strict=False)
    )
    jobs = (JobView("job-1", *wants, loan=loan, ready_on=frozenset([""])),) if wants else ()
    return PoolView(gpus, CAPACITY, jobs, **fields)


class Story:
    """Tells a `Lender` of traffic, second by second."""

    def __init__(self, *settings, season=None, start_s=0):
        config = load_config(None, ["policy.calm_s=30", *settings])
        self.now_s = start_s
        self.counts = Counts("run")
        season = season or Season(config.schedule.zone)
        self.lender = Lender(config.policy, config.slo, season, self.now_s, ReturnTime())
        self._report(queued=0)

    def traffic(self, seconds, rps, missed=0, queued=0, test=False):
        for _ in range(seconds):
            self.now_s += 1
            self.counts.arrivals += rps
            self.counts.shoppers += 0 if test else rps
            self.counts.good += rps - missed
            self.counts.missed += missed
            self._report(queued)
        return self

    def silence(self, seconds):
        self.now_s += seconds
        return self

    def decide(self, view):
        return self.lender.decide(view, self.now_s, self.now_s)

    def outcome(self, view):
        decision = self.decide(view)
        return decision.action, decision.code, "".join(decision.gpus)

    def _report(self, queued):
        self.lender.record(self.now_s, self.now_s, [copy.copy(self.counts)], queued)
