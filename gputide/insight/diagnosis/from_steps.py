"""Finds a run's bottleneck from its step phases, with its telemetry to confirm it.

`_step_costs` divides the step among the causes, and the largest share is the bottleneck.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, median_low

from gputide.api.diagnosis import Cause
from gputide.insight.diagnosis.findings import BottleneckVerdict, Finding, Level, mean
from gputide.insight.diagnosis.from_telemetry import TelemetryFindings, verdict_from_telemetry
from gputide.insight.diagnosis.gpus import (
    BUSY,
    EVEN_OUT,
    FEWER_EXCHANGES,
    RARER_CHECKPOINTS,
    SMALLER_COPIES,
)
from gputide.insight.diagnosis.host import LESS_WORK, MORE_CORES, MORE_READERS
from gputide.insight.diagnosis.runs import Rank, Run
from gputide.recording.step_files import OTHER

# A cause is the limit if it alone keeps the GPUs from counting as busy.
_LIMITING = 1 - BUSY
# Below this the GPUs are not the limit, however finely the rest is divided.
_LEAST_COMPUTE = 0.6
_WORTH_A_MENTION = 0.08
# GPU use is sampled coarsely, so only a larger gap between it and `compute` is real.
_USE_TOLERANCE = 0.1
_RESOURCES = ("storage", "cpu", "pcie", "communication")
_PARTS = {
    "data_wait": "waiting for data",
    "data_work": "preparing data",
    "other": "outside the phases",
}

_OWN_PHASES = ("read", "prepare", "copy", "compute", OTHER)
# If the other ranks wait for data this share as long as the slowest, all are short of it.
_SHARED_WAIT = 0.25
_LOADER_BUSY = 0.7

_DATA_PHASES = ("read", "prepare")


@dataclass(frozen=True)
class _StepCosts:
    """What each cause costs, as a share of the step. The shares add up to 1."""

    compute: float
    copy: float
    checkpoint: float
    # Blocked until a batch came, for the disk's sake or a loader's.
    data_wait: float
    # Reading and preparing, on the training thread's own CPU time.
    data_work: float
    # Ready to run, with no core free.
    queued: float
    exchange: float
    # Waiting for the same rank in every step, and waiting for a different rank each time.
    late_rank: float
    taking_turns: float
    other: float
    slowest: int
    slowest_in: str


def verdict_from_steps(run: Run, telemetry: TelemetryFindings) -> BottleneckVerdict:
    supply = (telemetry.findings["storage"], telemetry.findings["cpu"])
    # Simulated GPUs keep the CPU full in any case.
    short = any(each.level >= Level.LIKELY for each in supply[: 1 if run.simulated else 2])
    costs = _step_costs(run.ranks, supply_is_short=short)
    storage = storage_share(run, telemetry.findings["storage"])
    gap = costs.compute - telemetry.use.mean if telemetry.use else 0
    launching = gap if gap > _USE_TOLERANCE else 0
    on_disk, on_loader = (0, 0) if storage is None else (storage, 1 - storage)
    preparing = costs.data_work + costs.data_wait * on_loader
    shares: dict[Cause, float] = {
        "storage": costs.data_wait * on_disk,
        # A simulated GPU has no link: its copies are the CPU's work.
        "cpu": preparing + costs.queued + launching + costs.copy * run.simulated,
        "pcie": costs.copy * (not run.simulated),
        "communication": costs.exchange,
        "straggler": costs.late_rank + costs.taking_turns,
        "checkpoint": costs.checkpoint,
    }
    compute = costs.compute - launching
    worst = sorted(shares, key=lambda cause: -shares[cause])
    unplaced = costs.data_wait if storage is None else 0
    if costs.other > max(shares[worst[0]], unplaced, 1 - _LEAST_COMPUTE):
        verdict = verdict_from_telemetry(run, telemetry)
        more = f"phases for the {costs.other:.0%} of the step that is in none"
        return BottleneckVerdict(verdict.limits, verdict.gpu_use, verdict.findings, [more])

    limits: dict[Cause, float | None] = {}
    if shares[worst[0]] < _LIMITING and compute + costs.other >= _LEAST_COMPUTE:
        limits["gpu"] = None
    for cause in worst:
        if shares[cause] >= _WORTH_A_MENTION:
            limits[cause] = 1 / max(0.01, 1 - shares[cause])
    unseen = _unseen(run, unplaced)
    net = ", without its waits for a core" if costs.queued >= _WORTH_A_MENTION else ""
    findings = [Finding("gpu", Level.FULL, f"Compute takes {compute:.0%} of the step{net}.")]
    for cause, (text, advice) in _descriptions(costs, shares, preparing, launching).items():
        if cause in limits or not (cause in unseen or (cause == "pcie" and run.simulated)):
            level = Level.LIKELY if cause in limits else Level.CLEAR
            findings.append(Finding(cause, level, text, advice=advice))
    # Telemetry gives a limit its figures and its ceiling. The phases have ruled out the rest.
    resources = [telemetry.findings.get(cause) for cause in limits if cause in _RESOURCES]
    findings += [each for each in resources if each and each.level > Level.UNSEEN]
    if unplaced >= max(_LIMITING, shares[worst[0]]):
        limits = {}
    return BottleneckVerdict(limits, compute, findings, list(dict.fromkeys(unseen.values())))


def _unseen(run: Run, unplaced: float) -> dict[Cause, str]:
    timed = {phase for rank in run.ranks for phase in rank.phases}
    world_size = run.ranks[0].world_size
    unseen: dict[Cause, str] = {}
    if "read" not in timed:
        unseen["storage"] = "a read phase"
    if unplaced >= _WORTH_A_MENTION:
        unseen["storage"] = unseen["cpu"] = (
            f"the job's CPU use, to tell whether {unplaced:.0%} of the step waits for the disk "
            "or for loader processes"
        )
    if "copy" not in timed and not run.simulated:
        unseen["pcie"] = "a copy phase"
    if "all_reduce" not in timed and world_size > 1:
        unseen["communication"] = "an all_reduce phase: without one, the exchange counts as compute"
    if len(run.ranks) < world_size:
        unseen["straggler"] = f"the steps of all {world_size} ranks, to find a straggler"
    return unseen


def _descriptions(
    costs: _StepCosts, shares: Mapping[Cause, float], preparing: float, launching: float
) -> dict[Cause, tuple[str, str]]:
    """For each cause: what the step shows of it, and what to do."""
    cpu = f"Preparing data takes {preparing:.0%} of the step, waiting for a core {costs.queued:.0%}"
    cpu += f", and GPUs idle for {launching:.0%} between kernels." if launching else "."
    fixes = {LESS_WORK: preparing, MORE_CORES: costs.queued}
    fixes["Launch fewer, larger kernels: larger batches, torch.compile or CUDA graphs."] = launching
    if costs.late_rank >= max(costs.taking_turns, _WORTH_A_MENTION / 2):
        where = _PARTS.get(costs.slowest_in, f"in {costs.slowest_in}")
        late = f"rank {costs.slowest}, which spends longer {where},"
    else:
        late = "whichever rank is last"
    return {
        "storage": (
            f"Waiting for data while no loader runs takes {shares['storage']:.0%} of the step.",
            MORE_READERS,
        ),
        "cpu": (cpu, max(fixes, key=fixes.__getitem__)),
        "pcie": (f"Copies to the GPU take {shares['pcie']:.0%} of the step.", SMALLER_COPIES),
        "communication": (
            f"The exchange of gradients itself takes {costs.exchange:.0%} of the step.",
            FEWER_EXCHANGES,
        ),
        "straggler": (f"Waiting for {late} takes {shares['straggler']:.0%} of the step.", EVEN_OUT),
        "checkpoint": (f"Checkpoints take {costs.checkpoint:.0%} of the time.", RARER_CHECKPOINTS),
    }


def _step_costs(ranks: Sequence[Rank], *, supply_is_short: bool) -> _StepCosts:
    """Divides the step among its causes.

    Ranks step together, so the step is the slowest rank's own work, and then the exchange.
    What the slowest rank does beyond its peers makes it a straggler. What they all do is the job.
    `supply_is_short` says that the disk or the CPU, which all loaders share, was seen loaded.
    """
    checkpoint = max(_unqueued(rank, "checkpoint") for rank in ranks)
    own = {rank.rank: _own_work(rank, ranks, checkpoint) for rank in ranks}
    slowest = max(ranks, key=lambda rank: sum(own[rank.rank].values()))
    its = own[slowest.rank]
    others = [work for rank, work in own.items() if rank != slowest.rank] or [its]
    peers = {part: fmean(work[part] for work in others) for part in its if part != "queued"}
    # Peers that prefetch catch up while they wait in all-reduce, so a shortage that all of them
    # have shows mostly in the one whose loader is a little behind.
    if (
        supply_is_short
        or _loaders_lag(ranks)
        or peers["data_wait"] >= _SHARED_WAIT * its["data_wait"]
    ):
        peers["data_wait"] = its["data_wait"]
    lead = sum(its.values()) - its["queued"] - sum(peers.values())
    usual = peers if lead > 0 else its

    rest = max(0, 1 - checkpoint - sum(its.values()))
    exchange = min(rest, min(rank.all_reduce_floor for rank in ranks))
    queued_there = min(rest - exchange, slowest["all_reduce"].queued_s)
    jitter = rest - exchange - queued_there
    # A stall of one rank is a wait for all the others, so stalls explain that much of the jitter.
    stalls = usual["data_wait"] + its["queued"]
    explained = min(jitter, (slowest.world_size - 1) * stalls)
    spread = 1 + explained / stalls if stalls else 1
    return _StepCosts(
        compute=usual["compute"],
        copy=usual["copy"],
        checkpoint=checkpoint,
        data_wait=usual["data_wait"] * spread,
        data_work=usual["data_work"],
        queued=its["queued"] * spread + queued_there,
        exchange=exchange,
        late_rank=max(0, lead),
        taking_turns=jitter - explained,
        other=usual[OTHER],
        slowest=slowest.rank,
        slowest_in=max(peers, key=lambda part: its[part] - peers[part]),
    )


def _loaders_lag(ranks: Sequence[Rank]) -> bool:
    busy = (sum(each.wall_s for each in rank.background.values()) for rank in ranks)
    return median_low(busy) >= _LOADER_BUSY


def _own_work(rank: Rank, ranks: Sequence[Rank], checkpoint: float) -> dict[str, float]:
    work: dict[str, float] = defaultdict(float)
    for phase in _OWN_PHASES:
        busy = _unqueued(rank, phase)
        work["queued"] += rank[phase].wall_s - busy
        if phase in ("read", "prepare"):
            work["data_wait"] += rank[phase].blocked_s
            work["data_work"] += busy - rank[phase].blocked_s
        else:
            work[phase] = busy
    # Another rank's checkpoint is waited out in the next collective, whichever phase that is in.
    for part in (OTHER, "compute"):
        work[part] -= min(work[part], max(0, sum(work.values()) + checkpoint - 1))
    if not any("all_reduce" in each.phases for each in ranks):
        # DistributedDataParallel waits within the backward pass, so the shortest is the true one.
        work["compute"] = min(work["compute"], *(_unqueued(each, "compute") for each in ranks))
    return work


def _unqueued(rank: Rank, phase: str) -> float:
    return max(0, rank[phase].wall_s - rank[phase].queued_s)


def storage_share(run: Run, disk: Finding) -> float | None:
    """How much of the wait is storage's: the part in which no loader ran or queued for a core.

    Waiting for data is no proof of slow storage, as the loader may be busy decoding it.
    The answer is None if loaders in other processes cannot be seen.
    """
    if disk.level is Level.FULL:
        return 1.0
    ranks, jobs = run.ranks, [each.job for each in run.steady() if each.job]
    used = mean(job.cores_used for job in jobs)
    waited = sum(rank[phase].blocked_s for rank in ranks for phase in _DATA_PHASES)
    meanwhile = sum(rank[phase].other_threads_s for rank in ranks for phase in _DATA_PHASES)
    # Cores' worth of loading for each rank, while it waits.
    loading = meanwhile / waited if waited else 0
    timed = [(name, spent) for rank in ranks for name, spent in rank.background.items()]
    timed = [(name, spent) for name, spent in timed if name in _DATA_PHASES]
    # Threads that read and prepare side by side add up to more than the time there is.
    if whole := min(len(ranks), sum(spent.wall_s for _, spent in timed)):
        reading = sum(spent.blocked_s for name, spent in timed if name == "read") / whole
        return max(0, min(reading, 1 - loading))
    if used is None:
        return 1 - min(1, loading) if loading >= 0.5 else None
    on_head = ranks[0].world_size * run.share_on_head or 1
    loading += max(0, used / on_head - fmean(rank.cores for rank in ranks))
    loading *= 1 + (mean(job.cores_awaited for job in jobs) or 0) / used if used else 1
    # Many loaders that each mostly wait for the disk also add up to a busy core.
    in_io = (mean(job.threads_in_io for job in jobs) or 0) / on_head
    return max(1 - loading, in_io / (in_io + loading) if in_io else 0)
