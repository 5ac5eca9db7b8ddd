"""Shows the policy the queue, makes jobs give way, and queues the nightly retraining."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

from gputide.api.jobs import Job, Submission
from gputide.base.errors import UnavailableError, UsageError
from gputide.config.policy import ScheduleSettings
from gputide.controller.jobs.context import JobContext
from gputide.controller.jobs.preparer import Preparer
from gputide.controller.jobs.queue import JobQueue
from gputide.controller.jobs.runner import JobRunner
from gputide.controller.journal.entries import Journal
from gputide.controller.journal.events import Notice
from gputide.lending.allocation import Grant
from gputide.lending.gate import calm_window_s
from gputide.lending.snapshot import Decision, JobView, LoanView

# A running job keeps its GPUs for this many calm windows before it gives way to another.
_LEAST_TURN = 2

_MARK = "nightly"


class Scheduler:
    def __init__(self, runner: JobRunner, site: JobContext) -> None:
        self._preparer = Preparer(site)
        self._runner = runner
        self._site = site
        # What the jobs are to get next, as of the last turn.
        self.grants: Sequence[Grant] = ()
        # Since when each job could have displaced others.
        self._claims: dict[str, float] = {}
        # When each job's last loan ended. One that has had none has waited for longer than any.
        self._waiting_since_s: dict[str, float] = {}

    def runs_on_cpu(self, job: Job) -> bool:
        return not job.command and not (job.max_gpus and self._site.pool.gpus)

    @property
    def cpu_is_taken(self) -> bool:
        return any(self.runs_on_cpu(loan.job) for loan in self._runner.loans.values())

    def views(self, *, gpus_are_lent: bool) -> tuple[JobView, ...]:
        """The jobs that have GPUs or want some. A cancelled one has them until its loan ends."""
        jobs, loans = self._site.jobs, self._runner.loans
        queue = {job.id: job for job in jobs.unfinished()}
        ending = [loan.job for name, loan in loans.items() if name not in queue]
        return tuple(
            self._view(job, gpus_are_lent)
            for job in (*ending, *queue.values())
            if not self.runs_on_cpu(job)
        )

    def follow(self, grants: Sequence[Grant], *, gate_is_open: bool) -> None:
        """Stops the jobs that another displaces, once that one has waited long enough."""
        now_s, self.grants = self._site.clock(), grants
        claims = [
            g for g in grants if g.displaces and g.ready and (gate_is_open or not g.from_serving)
        ]
        self._claims = {grant.job.id: self._claims.get(grant.job.id, now_s) for grant in claims}
        for grant in claims:
            if now_s >= self.gives_way_at_s(grant):
                for loan in (self._runner.loans[rival.id] for rival in grant.displaces):
                    if not loan.stopping:
                        occasion = f"{grant.job.id}, which is ahead of it"
                        loan.attempt.stop(occasion, self._site.policy.job_stop_s)

    def gives_way_at_s(self, grant: Grant) -> float:
        """When the jobs that this grant displaces are stopped, all at once.

        One that began after the claim puts nothing off, or a stream of such jobs would for ever.
        """
        calm_s = calm_window_s(self._site.policy)
        claimed_s = self._claims.get(grant.job.id, math.inf)
        began_s = max(rival.loan.began_s for rival in grant.displaces if rival.loan)
        return max(claimed_s + calm_s, min(began_s, claimed_s) + _LEAST_TURN * calm_s)

    def note_end(self, job_id: str) -> None:
        """Call when a job's loan has ended."""
        self._waiting_since_s[job_id] = self._site.clock()
        for name in self._waiting_since_s.keys() - {job.id for job in self._site.jobs.unfinished()}:
            del self._waiting_since_s[name]

    def prepare(self, decision: Decision, *, disk_is_full: bool) -> None:
        """Prepares the next jobs' folders. On a full disk that would fail, so it waits for room.

        A retraining that needs no GPU starts as soon as it is ready.
        """
        loans, staging = self._runner.loans, self._site.staging
        upcoming = [grant.job.id for grant in self.grants]
        for name, loan in loans.items():
            # Only a job that can grow may need its data on another host.
            if staging.has(name) and len(loan.movers) >= loan.job.max_gpus:
                staging.keep_on(name, loan.leases.gpus)
        waiting = [job for job in self._site.jobs.unfinished() if job.id not in loans]
        # The first without a grant stands by, for GPUs that come free at a moment's notice.
        upcoming += [job.id for job in waiting if job.id not in upcoming][:1]
        on_cpu = None if self.cpu_is_taken else next(filter(self.runs_on_cpu, waiting), None)
        if on_cpu and not disk_is_full:
            upcoming.append(on_cpu.id)
            if self._preparer.ready_on(on_cpu, gpus_are_lent=False):
                self._runner.lend(on_cpu, [])
        awaited = decision.code == "data" or bool(on_cpu)
        self._preparer.attend([] if disk_is_full else upcoming, loans, awaited=awaited)

    def _view(self, job: Job, gpus_are_lent: bool) -> JobView:
        loan = self._runner.loans.get(job.id)
        ready_on = self._preparer.ready_on(job, gpus_are_lent=gpus_are_lent)
        return JobView(
            job.id,
            job.min_gpus,
            job.most_gpus,
            job.priority,
            LoanView(loan.began_s, loan.stopping, job.state == "running") if loan else None,
            self._waiting_since_s.get(job.id, -math.inf),
            ready_on,
            self._preparer.unfit_hosts(job, ready_on),
        )


def last_due(now: datetime, at: time, timezone: str | None) -> datetime:
    """The latest moment, up to now, at which the day's run fell due.

    There is one for each date, even if a clock change skips or repeats that time.
    """
    zone = ZoneInfo(timezone) if timezone else None
    today = now.astimezone(zone).date()
    days = (today, today - timedelta(days=1), today - timedelta(days=2))
    moments = (datetime.combine(day, at, zone).astimezone(UTC) for day in days)
    return next(moment for moment in moments if moment <= now)


def queue_nightly_if_due(
    schedule: ScheduleSettings, jobs: JobQueue, journal: Journal, lendable_gpus: int, now: datetime
) -> None:
    """Queues the nightly retraining. Runs that fell due while the site was down become one."""
    if schedule.nightly is None:
        return
    handled_until = journal.mark(_MARK)
    if handled_until and handled_until > now + timedelta(days=1):
        handled_until = None  # Left by a wrong clock; it would block every night until then.
    if handled_until and last_due(now, schedule.nightly, schedule.timezone) <= handled_until:
        return
    if handled_until and not any(job.command is None for job in jobs.unfinished()):
        try:
            jobs.submit(Submission(owner="the schedule"), lendable_gpus)
        except UnavailableError:
            return  # It stays due until the disk has room.
        except UsageError as error:
            journal.record(
                Notice(
                    action="job",
                    code="refused",
                    text=f"the nightly retraining was not queued: {error}",
                )
            )
    journal.set_mark(_MARK, now)
