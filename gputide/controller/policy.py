"""The lending policy: a pure function of a snapshot and the time."""

from gputide.controller import gate
from gputide.controller.settings import PolicySettings
from gputide.controller.snapshot import Decision, JobView, Snapshot
from gputide.serving.settings import SloSettings
from gputide.wording import count

# The codes of a hold in which the gate said no to a job.
REFUSALS = frozenset({"load", "slo", "stale", "thin"})


def decide(snapshot: Snapshot, policy: PolicySettings, slo: SloSettings, now_s: float) -> Decision:
    """Serving comes first. Lent GPUs stay lent only while that is safe and a job uses them."""
    loan, job = snapshot.loan, snapshot.waiting
    lent = tuple(gpu.uuid for gpu in snapshot.gpus if gpu.lent)

    def recall(code: str, why: str) -> Decision:
        reason = f"recall {count(len(lent), 'GPU')}: {why}"
        return Decision("recall", code, reason, loan.job_id if loan else None, lent)

    if loan and loan.recalled:
        return Decision("hold", "stopping", f"{loan.job_id} is giving its GPUs back", loan.job_id)
    if lent and policy.gate and (danger := gate.danger(snapshot, slo, now_s)):
        return recall(*danger)
    if loan:
        reason = f"{loan.job_id} has {count(len(lent), 'GPU')}; {_load(snapshot)}"
        return Decision("hold", "on_loan", reason, loan.job_id)
    if job is None:
        if lent:
            return recall("done", f"no job wants GPUs; {_load(snapshot)}")
        return Decision("hold", "idle", f"no job wants GPUs; {_load(snapshot)}")
    offer = _offer(snapshot, job, policy, slo, now_s)
    return recall(offer.code, offer.reason) if lent and offer.action == "hold" else offer


def _offer(
    snapshot: Snapshot, job: JobView, policy: PolicySettings, slo: SloSettings, now_s: float
) -> Decision:
    """The most GPUs that the job can use and that serving can spare."""

    def refuse(code: str, why: str) -> Decision:
        return Decision("hold", code, f"no lend to {job.id}: {why}", job.id)

    def lend(gpus: list[str], code: str, why: str) -> Decision:
        reason = f"lend {count(len(gpus), 'GPU')} to {job.id}: {why}"
        return Decision("lend", code, reason, job.id, tuple(gpus))

    if returning := sum(gpu.use == "moving" and not gpu.lent for gpu in snapshot.gpus):
        return refuse("moving", f"waiting for {count(returning, 'GPU')} to start serving")
    # Those that the last job left on the training host need no move.
    in_order = sorted(snapshot.gpus, key=lambda gpu: not gpu.lent)
    healthy = [gpu for gpu in in_order if gpu.use != "quarantined"]
    usable = [gpu.uuid for gpu in healthy if not gpu.barred]
    most = min(job.max_gpus, len(usable), len(healthy) - policy.min_serving_gpus)
    if most < job.min_gpus:
        return refuse(
            "too_few",
            f"it needs {count(job.min_gpus, 'GPU')}, but {len(usable)} are usable and "
            f"policy.min_serving_gpus is {policy.min_serving_gpus}",
        )
    if not policy.gate:
        return lend(usable[:most], "ungated", f"the gate is off; {_load(snapshot)}")

    peak = gate.calm_peak_rps(snapshot, policy)
    for size in range(most, job.min_gpus - 1, -1):
        left = gate.capacity_without(snapshot, usable[:size])
        if peak <= gate.LEND_UNDER * left:
            if objection := gate.evidence_objection(snapshot, policy, slo, now_s):
                return refuse(*objection)
            window = snapshot.traffic.last(policy.calm_s, gate.MIN_ANSWERS)
            return lend(
                usable[:size],
                "calm",
                f"load has stayed under {peak:.1f} req/s for {policy.calm_s:g} s, "
                f"{left:.0f} req/s of capacity stays, and {window.good} of the last "
                f"{window.answered} requests met {slo.threshold_ms:g} ms",
            )
    return refuse(
        "load",
        f"load reached {peak:.1f} req/s in the last {policy.calm_s:g} s; without "
        f"{count(job.min_gpus, 'GPU')}, capacity is {left:.0f} req/s and the limit "
        f"{gate.LEND_UNDER * left:.1f}",
    )


def _load(snapshot: Snapshot) -> str:
    rps = snapshot.traffic.last(gate.RATE_WINDOW_S).rps
    return f"load is {rps:.1f} req/s, capacity {gate.capacity_without(snapshot, ()):.0f} req/s"
