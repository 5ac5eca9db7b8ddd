"""What the journal tells of a site's whole life: each job's attempts, each loan and each recall.

`History` holds them all. The GPU-hours and the lost work of a period are worked out from them.
"""

import math
from bisect import bisect, bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from gputide.api.jobs import Job
from gputide.api.report import GpuHours, JobFigures, LostWork, RecallFigures, Stint
from gputide.controller.journal.entries import JournalEntry
from gputide.controller.journal.events import (
    Decided,
    GpuArrived,
    GpuQuarantined,
    JobRequeued,
    JobStarted,
    WorkLost,
)
from gputide.insight.report.period import HOUR_S, Span, moment
from gputide.insight.report.recalls import ATTEMPT_ENDS, read_recalls

# A recall's time is rounded, and ends with its last GPU's arrival.
_ROUNDING_S = 0.01


@dataclass
class Attempt:
    """One run of a job, and how much of its work was kept."""

    job: Job
    gpus: int
    span: Span
    # It ended with no chance to save.
    killed: bool = False
    # No controller saw it end.
    unseen: bool = False
    lost_s: float | None = None
    lost_steps: int | None = None
    # If it is `unseen`, the time from its end until the next controller started.
    gap: Span | None = None

    def gpu_hours(self, period: Span) -> dict[str, float]:
        """Its GPU-hours in the period, by the field of `GpuHours` that they count for."""
        saved = Span(self.span.start, self.span.end - (self.lost_s or 0))
        if self.lost_s is not None and saved.seconds < 1:  # The loss is rounded.
            saved = Span(saved.start, saved.start)
        ran_s, saved_s = (span.within(period).seconds for span in (self.span, saved))
        hours = self.gpus / HOUR_S
        return {self._fate(): saved_s * hours, "unsaved": (ran_s - saved_s) * hours}

    def _fate(self) -> str:
        if self.job.state in ("failed", "cancelled"):
            return "failed"
        if self.job.result and not self.job.result.get("promoted"):
            return "rejected"
        return "unknown" if self.killed and self.lost_s is None else "useful"


class Loan(NamedTuple):
    """One GPU's time away from serving."""

    gpu: str
    # From the decision to lend it until it served again.
    span: Span
    # From when it was ready to train until its recall.
    training: Span
    # When it served again. After a stop of the site, `span` ends earlier: at its last sign of use.
    home: float


@dataclass(frozen=True)
class History:
    entries: Sequence[JournalEntry]
    jobs: Sequence[Job]
    attempts: Sequence[Attempt]
    recalls: Sequence[RecallFigures]
    loans: Sequence[Loan]
    # As `Measurements` has them.
    load_slots: Mapping[int, float]
    facts: Mapping[str, float]

    @classmethod
    def of(
        cls,
        entries: Sequence[JournalEntry],
        jobs: Sequence[Job],
        load_slots: Mapping[int, float],
        facts: Mapping[str, float],
        now: float | None,
    ) -> "History":
        """Works out the attempts, recalls and loans. `now` is None if the site is down."""
        attempts, recalls = _read_attempts(jobs, entries, now), read_recalls(entries)
        loans = _read_loans(entries, recalls, attempts, now)
        return cls(entries, jobs, attempts, recalls, loans, load_slots, facts)

    def with_holds(self, holds: Sequence[JournalEntry]) -> "History":
        """Adds holds. They are most of a journal, so only those of the period are read."""
        return replace(self, entries=sorted([*self.entries, *holds], key=lambda entry: entry.id))


def gpu_hours(loans: Iterable[Span], attempts: Iterable[Attempt], period: Span) -> GpuHours:
    worked = _hours(attempts, period)
    lent = max(period.shared_s(loans) / HOUR_S, sum(worked.values()))
    hours = {**worked, "lent": lent, "overhead": lent - sum(worked.values())}
    return GpuHours(**{name: round(hours.get(name, 0), 6) for name in GpuHours.model_fields})


def lost_work(attempts: Iterable[Attempt], period: Span) -> LostWork:
    killed = [each for each in attempts if each.killed and period.holds(each.span.end)]
    seconds = [each.lost_s for each in killed if each.lost_s is not None]
    steps = [each.lost_steps for each in killed if each.lost_steps is not None]
    return LostWork(
        attempts=len(killed),
        seconds=sum(seconds) if seconds or not killed else None,
        steps=sum(steps) if steps or not killed else None,
        complete=len(steps) == len(killed),
    )


def job_figures(job: Job, attempts: Iterable[Attempt], period: Span) -> JobFigures:
    own = [each for each in attempts if each.job.id == job.id]
    ran, hours = [each for each in own if each.span.within(period).seconds], _hours(own, period)
    return JobFigures(
        **job.model_dump(include={"id", "name", "state", "reason", "hosts", "transport"}),
        attempts=len(ran),
        ran_s=round(period.shared_s(each.span for each in ran), 1),
        most_gpus=max((each.gpus for each in ran), default=0),
        gpu_hours=round(sum(hours.values()), 6),
        useful_gpu_hours=round(hours.get("useful", 0), 6),
        lost=lost_work(own, period),
    )


def stints_of(
    entries: Iterable[JournalEntry], loans: Sequence[Loan], times: Sequence[Span]
) -> list[Stint]:
    """Each GPU's uses during `times`, for which there is only the history and no telemetry."""
    changes: dict[str, list[tuple[float, str | None]]] = {}
    for entry in entries:
        if (gpu := _settled_gpu(entry)) and entry.code != "training":
            use = "serving" if entry.code == "serving" else "quarantined"
            changes.setdefault(gpu, []).append((entry.time.timestamp(), use))
    stints = []
    for gpu, uses in changes.items():
        for _, span, training, _ in (loan for loan in loans if loan.gpu == gpu):
            uses += [(span.start, "moving"), (training.start, "training"), (training.end, "moving")]
            uses.append((span.end, None))
        # Of changes at one time the last counts, and that must be an entry's if there is one.
        uses.sort(key=lambda change: (change[0], change[1] in ("serving", "quarantined")))
        for (start, what), (end, _) in zip(uses, [*uses[1:], (math.inf, None)], strict=True):
            if what:
                stints += [
                    Stint(gpu=gpu, use=what, start=moment(part.start), end=moment(part.end))
                    for part in Span(start, end).parts_in(times)
                ]
    return stints


def _read_attempts(
    jobs: Iterable[Job], entries: Iterable[JournalEntry], now: float | None
) -> list[Attempt]:
    """Each job's attempts. `now` is None if the site is down."""
    told: dict[str | None, list[JournalEntry]] = {}
    for entry in entries:
        if entry.action == "job":
            told.setdefault(entry.job_id, []).append(entry)
    return [each for job in jobs for each in _attempts_of(job, told.get(job.id, []), now)]


def _attempts_of(job: Job, entries: Sequence[JournalEntry], now: float | None) -> list[Attempt]:
    ended: list[Attempt] = []
    running = None
    for entry in entries:
        time, event = entry.time.timestamp(), entry.event
        if isinstance(event, JobStarted):
            running = Attempt(job, event.gpus, Span(time, now or float("inf")))
        elif running and entry.code in ATTEMPT_ENDS:
            running.span = Span(running.span.start, time)
            if isinstance(event, JobRequeued):
                running.killed, running.unseen = event.stop != "saved", event.stop == "unseen"
            ended.append(running)
            running = None
        elif ended and isinstance(event, WorkLost):
            ended[-1].lost_s, ended[-1].lost_steps = event.seconds, event.steps
    if running:
        running.killed = running.unseen = now is None
        ended.append(running)
    _end_the_unseen(ended, job.ran_s)
    return ended


def _end_the_unseen(attempts: Sequence[Attempt], ran_s: float) -> None:
    """Gives an end to attempts that no controller saw end.

    The site may have been down for days, so they share what the job's own clock has left over.
    """
    unseen = [each for each in attempts if each.unseen]
    left_s = max(0, ran_s - sum(each.span.seconds for each in attempts if not each.unseen))
    for each in unseen:
        ran = each.span.within(Span(0, each.span.start + left_s / len(unseen)))
        each.span, each.gap = ran, Span(ran.end, each.span.end)


def _hours(attempts: Iterable[Attempt], period: Span) -> dict[str, float]:
    hours: Counter[str] = Counter()
    for attempt in attempts:
        hours.update(attempt.gpu_hours(period))
    return dict(hours)


def _read_loans(
    entries: Iterable[JournalEntry],
    recalls: Sequence[RecallFigures],
    attempts: Sequence[Attempt],
    now: float | None,
) -> list[Loan]:
    """Each GPU's loans. `now` is None if the site is down."""
    away: dict[str, tuple[float, float]] = {}
    # When each GPU that has not served since was first lent. 0.3.0's lends name no GPU.
    lent_at: dict[str, float] = {}
    last_unnamed = None
    loans, starts = [], [recall.time.timestamp() for recall in recalls]

    def end(gpu: str, time: float, *, goes_on: bool) -> Loan:
        (left, arrived), home = away.pop(gpu), time
        since = slice(bisect_left(starts, left), bisect(starts, time))
        own = (_way_home(each) for each in recalls[since] if gpu in (each.gpu_ids or [gpu]))
        recalled = max((way.start for way in own if time <= way.end), default=None)
        if recalled is None and not goes_on:
            # The site may have been down for days, so the loan ends at its last sign of use.
            worked = [each.span.end for each in attempts if arrived <= each.span.start <= time]
            time = min(time, max([arrived, *worked, *starts[since]]))
        return Loan(gpu, Span(left, time), Span(arrived, max(arrived, recalled or time)), home)

    for entry in entries:
        time, gpu = entry.time.timestamp(), _settled_gpu(entry)
        if isinstance(lend := entry.event, Decided) and lend.code in ("calm", "ungated"):
            lent_at = dict.fromkeys(lend.gpu_ids, time) | lent_at
            last_unnamed = None if lend.gpu_ids else time
        elif gpu and entry.code == "training":
            away.setdefault(gpu, (lent_at.get(gpu) or last_unnamed or time, time))
        elif gpu:
            lent_at.pop(gpu, None)
            if gpu in away:
                loans.append(end(gpu, time, goes_on=False))
    return loans + [end(gpu, now or math.inf, goes_on=now is not None) for gpu in list(away)]


def _settled_gpu(entry: JournalEntry) -> str | None:
    """The GPU that has arrived somewhere, or gone into quarantine."""
    return entry.event.gpu if isinstance(entry.event, GpuArrived | GpuQuarantined) else None


def _way_home(recall: RecallFigures) -> Span:
    start = recall.time.timestamp()
    return Span(start, start + (recall.took_s or 0) + _ROUNDING_S)
