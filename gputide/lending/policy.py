"""The lending policy: a pure function of a snapshot and the time."""

import math
from collections.abc import Sequence

from gputide.base.wording import count
from gputide.config.policy import PolicySettings
from gputide.lending import gate
from gputide.lending.allocation import Grant, allocate
from gputide.lending.offers import Offer, Refusal
from gputide.lending.recalls import needed_recall, recall
from gputide.lending.snapshot import AWAY, Decision, GpuView, JobView, PoolView, Snapshot
from gputide.serving.settings import SloSettings

# The codes of a hold in which the gate said no to a job.
REFUSALS = frozenset({"load", "forecast", "slo", "burn", "stale", "frozen", "thin"})
# A sentence names no more jobs than this.
_NAMED = 3


def decide(snapshot: Snapshot, policy: PolicySettings, slo: SloSettings, now_s: float) -> Decision:
    """Serving comes first. Lent GPUs stay lent only while that is safe and a job uses them.

    One decision does one thing, so jobs that were tried together start in successive turns.
    """
    pool = snapshot.pool
    needed = needed_recall(snapshot, policy, slo, now_s) if pool.at(*AWAY) else None
    if needed and not _is_premature(needed, snapshot, now_s):
        return needed
    if not pool.jobs:
        return Decision("hold", "idle", f"no job wants GPUs; {_load(snapshot, slo)}")

    offer = Offer(snapshot, policy, slo, now_s)
    grants = allocate(pool, offer.spare)
    due = [grant for grant in grants if _is_due(grant, pool) and not offer.restart_cost(grant)]
    if unused := _on_hand(pool, but_for=due):
        return recall(pool, unused, _why_unused(pool, due))
    startable = [grant for grant in due if not grant.displaces]
    if whole := [grant for grant in startable if not grant.from_serving]:
        return _hand_over(snapshot, whole, policy, slo, now_s)
    if allowed := [grant for grant in startable if not offer.refusal(grant)]:
        return _take_from_serving(pool, offer, allowed, policy)
    # What is still on hand waits for GPUs that serving does not give.
    if stranded := _on_hand(pool, but_for=[grant for grant in due if grant.displaces]):
        return recall(pool, stranded, _why_unused(pool, []))
    return _hold(snapshot, offer, grants, slo)


def _is_premature(needed: Decision, snapshot: Snapshot, now_s: float) -> bool:
    """A controller that has adopted a loan knows of no count or ranker until its first reading."""
    evidence = snapshot.evidence
    unread = evidence.moved_at_s == -math.inf
    in_grace = now_s - evidence.observed_at_s <= gate.STALE_GRACE_S
    adopted = bool(snapshot.pool.borrowers)
    return adopted and unread and in_grace and needed.code in ("frozen", "floor")


def _is_due(grant: Grant, pool: PoolView) -> bool:
    """Whether its job can start soon. Lent GPUs go home rather than wait for any other."""
    are_leaving = all(job.loan and job.loan.stopping for job in grant.displaces)
    return are_leaving and (grant.ready or pool.shadow)


def _on_hand(pool: PoolView, but_for: Sequence[Grant]) -> list[GpuView]:
    granted = {gpu.uuid for grant in but_for for gpu in grant.gpus}
    return [gpu for gpu in pool.at(*AWAY) if not gpu.job and gpu.uuid not in granted]


def _why_unused(pool: PoolView, due: Sequence[Grant]) -> gate.Objection:
    if due:
        job = due[0].job
        return gate.Objection("surplus", f"{job.id} can use {count(len(due[0].gpus), 'GPU')}")
    if ready := [job for job in pool.waiting if job.ready_on]:
        return gate.Objection("too_few", f"{ready[0].id} needs {count(ready[0].min_gpus, 'GPU')}")
    why = f"the data of {pool.waiting[0].id} is not ready" if pool.waiting else "no job waits"
    return gate.Objection("done", why)


def _hand_over(
    snapshot: Snapshot,
    grants: Sequence[Grant],
    policy: PolicySettings,
    slo: SloSettings,
    now_s: float,
) -> Decision:
    """Gives a job GPUs that are on hand: at once if they are lent, and else after their trial."""
    lent = [grant for grant in grants if all(gpu.state != "trial" for gpu in grant.gpus)]
    if not lent:
        return _judge_trial(snapshot, grants[0], policy, slo)
    job, gpus = lent[0].job, lent[0].gpus
    if policy.gate and (blind := gate.blindness(snapshot.evidence, now_s, gate.STALE_AFTER_S)):
        return Decision("hold", blind.code, f"{job.id} does not start: {blind.reason}", job.id)
    reason = f"{job.id} gets the lent {count(len(gpus), 'GPU')}; {_load(snapshot, slo)}"
    return Decision("lend", "resume", reason, job.id, _uuids(gpus))


def _judge_trial(
    snapshot: Snapshot, grant: Grant, policy: PolicySettings, slo: SloSettings
) -> Decision:
    """A trial that had gone badly would have been recalled. It passes on answers, not on time."""
    job, tried, trial = grant.job, len(snapshot.pool.at("trial")), snapshot.evidence.trial
    so_far = (
        f"in {trial.seconds:.0f} s without {'it' if tried == 1 else 'them'}, {trial.good} of "
        f"{trial.answered} requests met {slo.threshold_ms:g} ms"
    )
    if trial.seconds < policy.trial_s or trial.answered < gate.MIN_TRIAL_ANSWERS:
        return Decision("hold", "on_trial", f"{count(tried, 'GPU')} on trial: {so_far}", job.id)
    reason = f"lend {count(len(grant.gpus), 'GPU')} to {job.id}: {so_far}"
    return Decision("lend", "calm", reason, job.id, _uuids(grant.gpus))


def _take_from_serving(
    pool: PoolView, offer: Offer, grants: Sequence[Grant], policy: PolicySettings
) -> Decision:
    """Begins one trial for all the grants that fit together. With the gate off, there is none."""
    first, held = grants[0], pool.away_by_job()
    if policy.gate:
        sizes: dict[str, int] = {}
        gpus: list[GpuView] = []
        for grant in grants:
            if offer.can_take([*gpus, *grant.from_serving]):
                sizes[grant.job.id] = len(held[grant.job.id]) + len(grant.gpus)
                gpus += grant.from_serving
        code, reason = "trial", f"try {_shares(sizes, 'with', 'with')}: {offer.grounds(gpus)}"
    else:
        code, gpus = "ungated", list(first.gpus)
        reason = f"lend {count(len(gpus), 'GPU')} to {first.job.id}: the gate is off"
    if pool.shadow:
        return Decision("hold", "shadow", f"would {reason}", first.job.id, _uuids(gpus))
    return Decision("lend", code, reason, first.job.id, _uuids(gpus))


def _hold(snapshot: Snapshot, offer: Offer, grants: Sequence[Grant], slo: SloSettings) -> Decision:
    """Says what the jobs have, and why the next gets nothing."""
    pool = snapshot.pool
    for grant in grants:
        if not (grant.ready or grant.displaces or offer.refusal(grant)):
            reason = f"no lend to {grant.job.id} until its data is ready"
            return Decision("hold", "data", reason, grant.job.id)
    for job in pool.borrowers:
        if job.loan and job.loan.stopping:
            return Decision("hold", "stopping", f"waiting for {job.id} to stop", job.id)
    if not pool.waiting:
        return _on_loan(pool, _why_none_grows(pool, offer, grants) or _load(snapshot, slo))
    job = grants[0].job if grants and not grants[0].job.loan else pool.waiting[0]
    refusal = why_it_waits(offer, job, grants)
    why = f"no lend to {job.id}: {refusal.reason}"
    if pool.borrowers:
        return _on_loan(pool, why)._replace(cause=refusal.cause, refusal=refusal.code)
    return Decision("hold", refusal.code, why, job.id, cause=refusal.cause)


def _on_loan(pool: PoolView, remark: str) -> Decision:
    held = pool.away_by_job()
    shares = _shares({job.id: len(held[job.id]) for job in pool.borrowers}, "has", "have")
    return Decision("hold", "on_loan", f"{shares}; {remark}", pool.borrowers[0].id)


def _why_none_grows(pool: PoolView, offer: Offer, grants: Sequence[Grant]) -> str | None:
    """None if every job has all the GPUs that it can use."""
    held = pool.away_by_job()
    wanting = (job for job in pool.borrowers if len(held[job.id]) < job.max_gpus)
    job = grants[0].job if grants else next(wanting, None)
    return f"no more: {why_it_waits(offer, job, grants).reason}" if job else None


def why_it_waits(offer: Offer, job: JobView, grants: Sequence[Grant]) -> Refusal:
    """Why the job gets no GPUs now, or no more. The code is `next` if nothing is in its way."""
    if not (grant := next((each for each in grants if each.job.id == job.id), None)):
        return offer.shortage(job)
    if grant.displaces:
        names = ", ".join(rival.id for rival in grant.displaces)
        return Refusal("taken", f"{names} must give way first")
    return offer.refusal(grant) or Refusal("next", "it is next")


def _shares(sizes: dict[str, int], verb: str, plural: str) -> str:
    if len(sizes) > _NAMED:
        return f"{len(sizes)} jobs {plural} {count(sum(sizes.values()), 'GPU')}"
    return " and ".join(f"{job} {verb} {count(gpus, 'GPU')}" for job, gpus in sizes.items())


def _load(snapshot: Snapshot, slo: SloSettings) -> str:
    pool = snapshot.pool
    capacity = pool.capacity.holds_rps(pool.rankers_rps("serving"), slo)
    return f"load is {snapshot.evidence.rps:.1f} req/s, capacity {capacity:.0f} req/s"


def _uuids(gpus: Sequence[GpuView]) -> tuple[str, ...]:
    return tuple(gpu.uuid for gpu in gpus)
