"""Which GPUs must come back now. No cool-down or hysteresis delays a recall."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from gputide.base.wording import count
from gputide.config.policy import PolicySettings
from gputide.lending import gate
from gputide.lending.demand import Demand, demand_to_keep
from gputide.lending.gate import Objection
from gputide.lending.snapshot import AWAY, HOMEWARD, Decision, GpuView, PoolView, Snapshot
from gputide.lending.stopping import Holding, cheapest_to_stop
from gputide.lending.traffic import RATE_WINDOW_S
from gputide.serving.settings import SloSettings

# Overload at this many times the load of a minute ago is beyond any forecast.
SURGE = 3
_LEAST_QUEUE = 5
_SHADOW = Objection("shadow", "in shadow mode no job starts or grows")


def needed_recall(
    snapshot: Snapshot, policy: PolicySettings, slo: SloSettings, now_s: float
) -> Decision | None:
    pool, demand = snapshot.pool, demand_to_keep(snapshot, policy, now_s)
    # The quickest to serve again come first, and before them those that no job would miss.
    away = sorted(pool.at(*AWAY), key=lambda gpu: (bool(gpu.job), AWAY.index(gpu.state)))
    if demand.code == "freeze":
        return recall(pool, away, Objection(demand.code, demand.reason))
    if not pool.jobs:
        return recall(pool, away, Objection("done", "no job wants GPUs"))
    if pool.outage:
        return recall(pool, away, Objection("outage", pool.outage))
    if policy.gate and (danger := _danger(snapshot, slo, now_s)):
        return recall(pool, away, danger)

    back, why = _not_to_be_kept(pool, away)
    others = [gpu for gpu in _without(away, back) if not gpu.is_cut_off]
    short, cause = _fewest_to_return(pool, others, back, demand, policy, slo)
    if short:
        others = _cheapest_first(_as_stopping(pool, back), others, len(short))
        short, cause = _fewest_to_return(pool, others, back, demand, policy, slo)
    back, why = back + short, why or cause
    if on_trial := pool.at("trial"):
        why = why or gate.trial_objection(snapshot.evidence, policy, slo, now_s)
        back += _without(on_trial, back) if why else []
    held, staying = pool.away_by_job(), Counter(gpu.job for gpu in _without(away, back))
    for job in pool.borrowers:
        if 0 < staying[job.id] < job.min_gpus:
            why = why or Objection("too_few", f"{job.id} needs {count(job.min_gpus, 'GPU')}")
            back += held[job.id]
    return recall(pool, list(dict.fromkeys(back)), why) if why else None


def recall(pool: PoolView, gpus: Sequence[GpuView], why: Objection) -> Decision:
    """The decision to recall these. It is filed under the first job that loses any."""
    losers = list(dict.fromkeys(gpu.job for gpu in gpus if gpu.job))
    whose = f" from {', '.join(losers)}" if 0 < len(losers) < len(pool.borrowers) else ""
    reason = f"recall {count(len(gpus), 'GPU')}{whose}: {why.reason}"
    job_id = next(iter(losers or [job.id for job in pool.waiting or pool.jobs]), None)
    return Decision("recall", why.code, reason, job_id, tuple(gpu.uuid for gpu in gpus))


def is_overloaded(snapshot: Snapshot, slo: SloSettings) -> bool:
    pool = snapshot.pool
    return snapshot.evidence.rps > pool.capacity.holds_rps(pool.rankers_rps("serving"), slo)


def deadline_limit(pool: PoolView, policy: PolicySettings) -> str:
    return (
        f"no more than {count(pool.returnable, 'GPU')} can return within "
        f"policy.recall_deadline_s, {policy.recall_deadline_s:g} s"
    )


def _danger(snapshot: Snapshot, slo: SloSettings, now_s: float) -> Objection | None:
    """Trouble of unknown size, which takes every GPU back."""
    pool, evidence, before = snapshot.pool, snapshot.evidence, snapshot.outlook.earlier_rps
    if blind := gate.blindness(evidence, now_s, gate.STALE_GRACE_S):
        return blind
    overloaded = is_overloaded(snapshot, slo)
    if overloaded and evidence.rps >= SURGE * before:
        return Objection("surge", f"load leapt from {before:.1f} to {evidence.rps:.1f} req/s")
    # Misses and queues that the load explains are cured by as many GPUs as the load needs.
    if overloaded or now_s - snapshot.past.overloaded_at_s <= gate.BURN_WINDOW_S + RATE_WINDOW_S:
        return None
    if evidence.queued >= _LEAST_QUEUE:
        clears = (pool.capacity.cpu_rps + pool.rankers_rps("serving")) * slo.threshold_ms / 1000
        if evidence.queued > clears:
            reason = f"{evidence.queued} requests keep waiting; {clears:.0f} can be cleared in time"
            return Objection("queue", reason)
    return gate.burning(evidence, slo)


def _not_to_be_kept(pool: PoolView, away: list[GpuView]) -> tuple[list[GpuView], Objection | None]:
    """The GPUs that come back whatever the load."""
    back = [gpu for gpu in away if gpu.kept]
    why = Objection("kept", back[0].kept) if back else None
    if pool.shadow and (on_hand := [gpu for gpu in away if not (gpu.job or gpu.kept)]):
        back, why = back + on_hand, why or _SHADOW
    held = pool.away_by_job()
    for job in pool.borrowers:
        own = [gpu for gpu in held[job.id] if not gpu.kept]
        if (surplus := len(own) - job.max_gpus) > 0:
            back += _thinnest_first(own)[:surplus]
            why = why or Objection("surplus", f"{job.id} can use {count(job.max_gpus, 'GPU')}")
    return back, why


def _fewest_to_return(
    pool: PoolView,
    away: list[GpuView],
    coming: list[GpuView],
    demand: Demand,
    policy: PolicySettings,
    slo: SloSettings,
) -> tuple[list[GpuView], Objection | None]:
    """The first of `away` that serving needs. Those that are on their way back count as home."""
    at_home = len(coming) + sum(gpu.capacity_rps > 0 for gpu in pool.at("serving", *HOMEWARD))
    rankers_rps = pool.rankers_rps("serving", *HOMEWARD) + sum(gpu.capacity_rps for gpu in coming)
    why = None
    for taken, gpu in enumerate(away):
        holds = pool.capacity.holds_rps(rankers_rps, slo)
        if policy.gate and demand.rps > holds:
            why = why or Objection(demand.code, f"{demand.reason}; serving holds {holds:.1f}")
        elif at_home + taken < policy.min_serving_gpus:
            why = why or Objection("floor", f"policy.min_serving_gpus is {policy.min_serving_gpus}")
        elif len(away) - taken > pool.returnable:
            why = why or Objection("surplus", deadline_limit(pool, policy))
        else:
            return away[:taken], why
        rankers_rps += gpu.capacity_rps
    return away, why


def _as_stopping(pool: PoolView, back: Sequence[GpuView]) -> PoolView:
    """The pool once these GPUs are recalled, which stops their jobs whatever else is."""
    losers = {gpu.job for gpu in back}
    jobs = (
        job._replace(loan=job.loan._replace(stopping=True))
        if job.loan and job.id in losers
        else job
        for job in pool.jobs
    )
    return pool._replace(jobs=tuple(jobs))


def _cheapest_first(pool: PoolView, away: list[GpuView], needed: int) -> list[GpuView]:
    """Orders the GPUs so that the first `needed` cost the jobs least."""
    free = [gpu for gpu in away if not gpu.job or gpu.state != "lent"]
    lent = defaultdict(list)
    for gpu in _without(away, free):
        lent[gpu.job].append(gpu)
    holdings = [Holding(job, size, size) for job in pool.borrowers if (size := len(lent[job.id]))]
    # The job that can best go on with a part of its GPUs is the last, as it may keep some.
    jobs = cheapest_to_stop(holdings, needed - len(free))
    jobs.sort(key=lambda job: len(lent[job.id]) - job.min_gpus)
    first = free + [gpu for job in jobs for gpu in _thinnest_first(lent[job.id])]
    return first + _without(away, first)


def _thinnest_first(gpus: list[GpuView]) -> list[GpuView]:
    """Orders one job's GPUs so that those which it keeps are on the fewest hosts."""
    on_host = Counter(gpu.host for gpu in gpus)
    return sorted(gpus, key=lambda gpu: (AWAY.index(gpu.state), on_host[gpu.host], gpu.host))


def _without(gpus: Sequence[GpuView], others: Sequence[GpuView]) -> list[GpuView]:
    uuids = {gpu.uuid for gpu in others}
    return [gpu for gpu in gpus if gpu.uuid not in uuids]
