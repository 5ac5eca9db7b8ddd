"""Tells each queued job why it waits, and when it may start."""

import math
from datetime import timedelta
from typing import NamedTuple

from gputide.api.jobs import Job
from gputide.api.overrides import Kind
from gputide.base.wording import count
from gputide.controller.loop import Controller
from gputide.lending.allocation import Grant, allocate
from gputide.lending.demand import HYSTERESIS
from gputide.lending.gate import calm_window_s
from gputide.lending.offers import Offer
from gputide.lending.policy import why_it_waits
from gputide.lending.season import DAY_SLOTS, SLOT_S
from gputide.lending.snapshot import JobView


class _Wait(NamedTuple):
    """How long a job must wait, and for what. The time is infinite if it is not known."""

    seconds: float
    until: str


class StartEstimates:
    """Estimates queued jobs' starts, from the controller's state when this was made."""

    def __init__(self, controller: Controller) -> None:
        self._controller, self._lender = controller, controller.lender
        self._policy, self._scheduler = controller.lender.policy, controller.scheduler
        self._now, self._now_s = controller.now(), controller.clock()
        self._snapshot = snapshot = controller.observe()
        self._offer = Offer(snapshot, self._policy, self._lender.slo, self._now_s)
        self._grants = {grant.job.id: grant for grant in allocate(snapshot.pool, self._offer.spare)}
        self._queue = snapshot.pool.waiting
        self._places = {job.id: place for place, job in enumerate(self._queue)}

    def explain(self, job: Job) -> Job:
        if job.state != "queued":
            return job.model_copy(update={"ran_s": job.ran_until(self._now)})
        why, wait = self._outlook(job)
        may_start, when = None, f"when it may start is not known: {wait.until}"
        if wait.seconds < math.inf:
            may_start = (self._now + timedelta(seconds=max(0, wait.seconds))).replace(microsecond=0)
            clock = may_start.astimezone(self._controller.config.schedule.zone).isoformat(
                " ", "minutes"
            )
            when = f"it may start at about {clock}, {wait.until}"
        has_a_past = job.attempts or job.ledger.failed_starts or job.useful_gpus
        past = f" ({job.reason})" if has_a_past else ""
        return job.model_copy(update={"reason": f"{why}; {when}{past}", "may_start": may_start})

    def _outlook(self, job: Job) -> tuple[str, _Wait]:
        if loan := self._controller.runner.loans.get(job.id):
            if loan.stopping or loan.failure:
                return "its last loan is ending", _Wait(math.inf, "its GPUs must be free first")
            return "its loan has begun", _Wait(0, "once its leases have started")
        if self._scheduler.runs_on_cpu(job):
            return self._why_no_cpu(job), _Wait(math.inf, "it starts as soon as that is over")
        place, grant = self._places[job.id], self._grants.get(job.id)
        if grant and not grant.from_serving and any(gpu.state == "trial" for gpu in grant.gpus):
            return "its GPUs are on trial", _Wait(self._policy.trial_s, "once they have passed")
        view = self._queue[place]
        refusal = why_it_waits(self._offer, view, [grant] if grant else [])
        is_behind = refusal.code != "data" and self._is_behind(view, place)
        if place and not grant and (refusal.code == "taken" or is_behind):
            why = f"it is number {place + 1} in the queue, behind {self._queue[place - 1].id}"
            return why, _Wait(math.inf, "that depends on the jobs ahead")
        whys = [] if refusal.code == "next" else [f"no lend to {job.id}: {refusal.reason}"]
        waits = self._waits(view, refusal.code)
        if refusal.code == "taken":
            waits.append(self._for_the_loans(grant))
        lacks_data = not grant.ready if grant else refusal.code == "data" or not view.ready_on
        if delay := self._data_delay(job) if lacks_data else None:
            whys.append(delay)
        if delay or refusal.code == "data":
            waits.append(_Wait(math.inf, "that depends on its data"))
        if self._snapshot.pool.shadow:
            waits.append(_Wait(math.inf, "shadow mode lends nothing"))
        wait = max(waits, key=lambda each: each.seconds, default=_Wait(0, "after a trial"))
        return "; ".join(whys) or "it is next", wait

    def _is_behind(self, job: JobView, place: int) -> bool:
        """Whether a job ahead of it fits whenever it does."""
        return any(ahead.min_gpus <= job.min_gpus for ahead in self._queue[:place])

    def _why_no_cpu(self, job: Job) -> str:
        staging = self._controller.staging
        if self._scheduler.cpu_is_taken:
            return "another retraining has the CPU"
        if staging.hosts <= staging.out:
            return "every host is silent or cordoned"
        return self._data_delay(job) or "it is next"

    def _data_delay(self, job: Job) -> str | None:
        staging = self._controller.staging
        if not (copies := staging.copies(job.id)):
            return "its folder and data are being prepared"
        in_use = (copy for host, copy in copies.items() if host not in staging.out)
        if not (copy := next((each for each in in_use if each.state != "ready"), None)):
            return None
        doing = "waits for room" if copy.state == "full" else "is being staged"
        return f"its data {doing}" + (f" ({copy.problem})" if copy.problem else "")

    def _for_the_loans(self, grant: Grant | None) -> _Wait:
        """The wait for GPUs that other jobs have. It is known if those give way, or one has all."""
        borrowers = grant.displaces if grant else self._snapshot.pool.borrowers
        names = " and ".join(job.id for job in borrowers)
        waits = [_Wait(math.inf, "that depends on when other jobs end")]
        if grant and all(job.loan and job.loan.stopping for job in borrowers):
            waits.append(_Wait(self._policy.job_stop_s, f"after the stop of {names}"))
        elif grant:
            at_s, verb = self._scheduler.gives_way_at_s(grant), "give" if borrowers[1:] else "gives"
            waits.append(_Wait(at_s - self._now_s, f"when {names} {verb} way"))
        if len(borrowers) == 1:
            job = self._controller.jobs.get(borrowers[0].id)
            left_s = (job.time_limit_s or math.inf) - job.ran_s
            waits[0] = _Wait(math.inf, f"that depends on when {names} ends")
            waits.append(_Wait(left_s, f"by the time limit of {names}"))
        return min(waits, key=lambda each: each.seconds)

    def _waits(self, job: JobView, code: str) -> list[_Wait]:
        snapshot, policy, offer = self._snapshot, self._policy, self._offer
        waits = [_Wait(snapshot.past.no_lend_before_s - self._now_s, "after the cool-down")]
        if policy.gate:
            watch_s = calm_window_s(policy) - snapshot.evidence.covered_s
            waits.append(_Wait(watch_s, "when traffic has been watched for long enough"))
        if code in ("freeze", "sale"):
            waits.append(self._for_overrides("recall", "freeze", "sale"))
        elif code == "too_few" or offer.lendable < job.min_gpus:
            waits.append(self._for_cordons(job))
        elif offer.spare < job.min_gpus:
            waits.append(self._for_quiet(offer.holds_without(job.min_gpus)))
        elif code in ("outage", "stale", "frozen", "slo", "burn"):
            waits.append(_Wait(math.inf, "serving must be seen to be healthy first"))
        return [wait for wait in waits if wait.seconds > 0]

    def _for_overrides(self, *kinds: Kind) -> _Wait:
        """The wait for overrides to end, including any that follows too closely for a loan."""
        lead_s = self._policy.recall_deadline_s + self._policy.calm_s
        wait = _Wait(0, "")
        for each in sorted(
            self._controller.overrides.standing(*kinds), key=lambda each: each.starts
        ):
            begins_s, ends_s = (
                (t - self._now).total_seconds() for t in (each.starts, each.expires)
            )
            if begins_s <= wait.seconds + lead_s:
                wait = max(wait, _Wait(ends_s, f"when {each.label} ends"))
        return wait

    def _for_cordons(self, job: JobView) -> _Wait:
        pool = self._snapshot.pool
        freed = pool._replace(gpus=tuple(gpu._replace(kept="") for gpu in pool.gpus))
        snapshot = self._snapshot._replace(pool=freed)
        offer = Offer(snapshot, self._policy, self._lender.slo, self._now_s)
        if offer.lendable < job.min_gpus or offer.shortage(job).code == "too_few":
            return _Wait(math.inf, f"{count(job.min_gpus, 'GPU')} must be fit to lend first")
        return self._for_overrides("cordon", "move")

    def _for_quiet(self, holds_rps: float) -> _Wait:
        """The wait until load falls below `holds_rps`, judged by earlier days."""
        season, outlook = self._lender.forecaster.season, self._snapshot.outlook
        calm_s, wall_s = calm_window_s(self._policy), self._now.timestamp()
        # The margin is taken to shrink with the load.
        unpadded = 1 - outlook.margin_rps / outlook.soon_rps if outlook.soon_rps else 1
        low_rps = unpadded * holds_rps / HYSTERESIS
        if max(self._snapshot.evidence.rps, unpadded * outlook.later_rps) < low_rps:
            return _Wait(calm_s, "if the load stays this low")
        for slot in range(1, DAY_SLOTS + 1):
            start_s = (wall_s // SLOT_S + slot) * SLOT_S
            span = start_s, start_s + 2 * calm_s + outlook.horizon_s
            # No rise from nothing means that there is no history for that time.
            if season.rise(0, *span) and not season.rise(low_rps, *span):
                return _Wait(start_s + calm_s - wall_s, "when earlier days were quiet enough")
        if season.days < 1:
            return _Wait(math.inf, "the load must fall, and there is no day of history yet")
        return _Wait(math.inf, "the load must fall further than it did on earlier days")
