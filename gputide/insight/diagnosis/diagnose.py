"""Diagnoses a run, or several side by side: the bottleneck, the fix, and the GPUs worth having."""

import math
from collections.abc import Sequence
from pathlib import Path

from gputide.api.diagnosis import Bottleneck, Cause, Diagnosis, Fix
from gputide.base.wording import count
from gputide.insight.diagnosis.across_hosts import across_hosts, whose_readings
from gputide.insight.diagnosis.findings import BottleneckVerdict, Finding, Level, mean
from gputide.insight.diagnosis.from_steps import verdict_from_steps
from gputide.insight.diagnosis.from_telemetry import (
    TelemetryFindings,
    judge_telemetry,
    verdict_from_telemetry,
)
from gputide.insight.diagnosis.gpus import BUSY
from gputide.insight.diagnosis.on_cpu import verdict_on_cpu
from gputide.insight.diagnosis.runs import Run, job_runs

# A run that is shorter than this, or has fewer samples, never makes a loan smaller.
_LEAST_SECONDS = 60
_LEAST_SAMPLES = 10
# The resources that all of a host's GPUs share. Each further GPU needs more of them.
_SHARED: tuple[Cause, ...] = ("storage", "cpu", "pcie")
_SUMMARIES: dict[Bottleneck, str] = {
    "storage": "The GPUs wait for data to be read.",
    "cpu": "The GPUs wait for the CPU.",
    "pcie": "The GPUs wait for copies from the host.",
    "communication": "The GPUs wait for the exchange of gradients.",
    "straggler": "The GPUs wait for the slowest rank.",
    "checkpoint": "The GPUs wait for checkpoints to be written.",
    "gpu": "The GPUs are kept busy, so they set the pace.",
    "unknown": "There is not enough evidence to name the limit.",
}
_SUMMARIES_ON_CPU: dict[Bottleneck, str] = {
    "storage": "The job waits for data to be read.",
    "cpu": "The job has no GPU, so the CPU sets the pace.",
    "checkpoint": "The job waits for checkpoints to be written.",
}

# A run at this share of the best speed counts as equally fast, since runs differ by chance.
_AS_FAST = 0.95
_CHANGED = 1.2


def diagnose_job(job_folder: Path) -> Diagnosis:
    """Diagnoses a job, even while it runs. It explains the attempt with the most GPUs."""
    return _compare_attempts(job_runs(job_folder))


def compare(runs: Sequence[Run]) -> Diagnosis:
    return side_by_side([diagnose(run) for run in runs])


def side_by_side(found: Sequence[Diagnosis]) -> Diagnosis:
    """Explains the run with the most GPUs, and of several such the last."""
    main = max(reversed(found), key=lambda each: (each.bottleneck != "unknown", each.gpus or 0))
    sizes = [size for each in found for size in each.sizes or [each.size()]]
    sizes.sort(key=lambda each: each.gpus or 0)
    notes = list(dict.fromkeys(note for each in found for note in each.notes))
    return main.model_copy(update={"sizes": sizes if len(sizes) > 1 else [], "notes": notes})


def diagnose(run: Run) -> Diagnosis:
    """Diagnoses one run."""
    telemetry = judge_telemetry(run)
    verdict = _verdict(run, telemetry)
    limits = list(verdict.limits)[:2]
    bottleneck: Bottleneck = limits[0] if limits else "unknown"
    shown = {*limits, "gpu"}
    seen = [each for each in verdict.findings if each.level > Level.UNSEEN]
    # A resource that is loaded, and yet not the limit, is worth knowing of.
    evidence = [e for e in seen if e.cause in shown or e.level > Level.POSSIBLE or not limits]
    evidence = [e for e in evidence if e.cause in shown or e.level > Level.CLEAR]
    useful = _useful_gpus(run, telemetry, verdict, bottleneck)
    helps, why = _one_more(run, telemetry, bottleneck, useful)
    return Diagnosis(
        bottleneck=bottleneck,
        summary=_summary(run, bottleneck),
        second=limits[1] if len(limits) > 1 else None,
        name=run.name,
        gpus=run.gpus,
        simulated=run.simulated,
        seconds=run.seconds(),
        samples_per_s=run.samples_per_s(),
        gpu_use=verdict.gpu_use,
        ranks=[rank.split() for rank in run.ranks],
        evidence=[
            each.evidence() for each in sorted(evidence, key=lambda e: e.cause != bottleneck)
        ],
        ruled_out=[each.evidence() for each in seen if each not in evidence],
        missing=verdict.missing + [e.text for e in verdict.findings if e.level is Level.UNSEEN],
        fixes=[_fix(run, cause, verdict.limits[cause], seen) for cause in limits],
        one_more_gpu_helps=helps,
        one_more_gpu=why,
        useful_gpus=useful,
        notes=[*run.notes, *[whose_readings(run)] * run.spans_hosts],
    )


def _verdict(run: Run, telemetry: TelemetryFindings) -> BottleneckVerdict:
    if not (run.samples or run.ranks):
        missing = "any recording: the job has not run for long enough"
        return BottleneckVerdict({}, None, [], [missing])
    if run.on_cpu:
        return verdict_on_cpu(run, telemetry)
    verdict = (verdict_from_steps if run.ranks else verdict_from_telemetry)(run, telemetry)
    return across_hosts(run, verdict) if run.spans_hosts else verdict


def _summary(run: Run, limit: Bottleneck) -> str:
    if limit == "communication" and run.spans_hosts and run.transport == "sockets":
        return "The GPUs wait for the exchange of gradients, which crosses hosts over TCP sockets."
    return (_SUMMARIES | _SUMMARIES_ON_CPU if run.on_cpu else _SUMMARIES)[limit]


def mb_per_busy_gpu(runs: Sequence[Run]) -> float | None:
    """What one GPU would read if it never waited, by the longest run that shows it."""
    for run in sorted(runs, key=lambda each: -(each.seconds() or 0)):
        # Reads through a memory map show only as the disk's, and cached ones only as the job's.
        rates = (
            max(job.read_bytes_per_s or 0, job.disk_read_bytes_per_s or 0)
            for sample in run.steady()
            if (job := sample.job)
        )
        if (read := mean(rates)) and run.gpus and (use := diagnose(run).gpu_use):
            return read / 1e6 / (run.gpus * run.share_on_head * use)
    return None


def _fix(run: Run, cause: Cause, speedup: float | None, findings: list[Finding]) -> Fix:
    if cause == "gpu":
        gain = (run.gpus + 1) / run.gpus if run.gpus and not run.simulated else None
        return Fix(cause=cause, advice="Add a GPU, or compute in mixed precision.", speedup=gain)
    advised = [each for each in findings if each.cause == cause and each.advice]
    # Telemetry knows of a better disk or a narrow link; the phases know what the CPU was short of.
    best = advised[0] if cause == "cpu" else [e for e in advised if e.level > Level.CLEAR][-1]
    return Fix(cause=cause, advice=best.advice, speedup=speedup)


def _useful_gpus(
    run: Run, telemetry: TelemetryFindings, verdict: BottleneckVerdict, limit: Bottleneck
) -> int | None:
    """The most GPUs worth lending, if a shared resource was full or some GPUs were never used."""
    if not run.gpus or (run.seconds() or 0) < _LEAST_SECONDS or len(run.steady()) < _LEAST_SAMPLES:
        return None
    useful = run.gpus - (telemetry.use.unused if telemetry.use else 0)
    finding = telemetry.findings.get(limit) if limit != "unknown" and limit in _SHARED else None
    full = finding and finding.level is Level.FULL and not (run.simulated and limit == "cpu")
    # Each further host brings disks and cores of its own.
    if full and verdict.gpu_use and not run.spans_hosts:
        # The cap leaves room to spare, so that the resource stays the limit and nothing is lost.
        useful = min(useful, math.ceil(useful * verdict.gpu_use / BUSY))
    return useful if useful < run.gpus else None


def _one_more(
    run: Run, telemetry: TelemetryFindings, limit: Bottleneck, useful: int | None
) -> tuple[bool | None, str]:
    """Whether one more GPU would help, and why."""
    if telemetry.use and telemetry.use.unused:
        return False, f"No: the job leaves {count(telemetry.use.unused, 'GPU')} unused."
    if useful:
        return False, f"No: {count(useful, 'GPU')} would do the same work."
    if limit == "unknown":
        return None, "Cannot tell."
    if run.on_cpu:
        return (
            (True, "Yes: it has none.") if limit == "cpu" else (False, "No: apply the fix first.")
        )
    if run.simulated and limit in ("gpu", "cpu", "communication", "straggler"):
        return None, "Cannot tell: simulated GPUs share one machine's cores."
    if limit == "gpu":
        loaded = [c for c in _SHARED if (f := telemetry.findings.get(c)) and f.level is Level.FULL]
        if loaded:
            return False, f"Hardly: {loaded[0]} is at its limit too."
        return True, "Yes."
    if limit in _SHARED and run.spans_hosts:
        return None, "Perhaps, on a further host; but the fix costs no GPU."
    if limit in _SHARED and (found := telemetry.findings.get(limit)) and found.level < Level.LIKELY:
        return None, f"Perhaps, as {limit} was not seen to be full; but the fix costs no GPU."
    return False, "No: it would wait like the others. Apply the fix first."


def _compare_attempts(runs: Sequence[Run]) -> Diagnosis:
    """Compares a job's attempts. They do the same work, so one's useful GPUs hold for all."""
    main = side_by_side(_one_for_each_size([diagnose(run) for run in runs]))
    if main.useful_gpus and _has_eased(main, runs):
        why = f"Perhaps: {main.bottleneck} has had room to spare since."
        update = {"useful_gpus": None, "one_more_gpu_helps": None, "one_more_gpu": why}
        return main.model_copy(update=update)
    if enough := _as_fast(main):
        why = f"No: it was as fast on {count(enough, 'GPU')}."
        useful = min(enough, main.useful_gpus or enough)
        return main.model_copy(
            update={"useful_gpus": useful, "one_more_gpu_helps": False, "one_more_gpu": why}
        )
    return main


def _one_for_each_size(attempts: Sequence[Diagnosis]) -> list[Diagnosis]:
    """For each number of GPUs, the latest attempt long enough to trust, or else the longest."""
    ranked = sorted(attempts, key=lambda each: min(each.seconds or 0, _LEAST_SECONDS))
    return list({each.gpus: each for each in ranked}.values())


def _has_eased(main: Diagnosis, runs: Sequence[Run]) -> bool:
    """Whether the latest attempt shows room in the resource that was full.

    That happens when the data has moved, or has come to fit in the page cache. Until then the cap
    on the job's GPUs stays, or loans would swing between sizes.
    """
    latest = [run for run in runs if (run.seconds() or 0) >= _LEAST_SECONDS][-1]
    if main.bottleneck == "unknown" or main.bottleneck not in _SHARED or latest.gpus == main.gpus:
        return False
    # Fewer GPUs than the cap allows would leave room in any case.
    if (latest.gpus or 0) < (main.useful_gpus or 0):
        return False
    finding = judge_telemetry(latest).findings.get(main.bottleneck)
    return finding is not None and finding.level is Level.CLEAR


def _as_fast(main: Diagnosis) -> int | None:
    """The fewest GPUs on which the job was measured to be as fast as on any number."""
    if main.bottleneck in ("gpu", "unknown"):
        return None
    if main.simulated and main.bottleneck in ("cpu", "communication", "straggler"):
        return None
    speeds = {
        each.gpus: each.samples_per_s
        for each in main.sizes
        if each.gpus and each.samples_per_s and (each.seconds or 0) >= _LEAST_SECONDS
    }
    if main.gpus not in speeds:
        return None
    # Fewer GPUs cannot get more out of the same disk, cores or link: something else has changed.
    if main.bottleneck in _SHARED and max(speeds.values()) > _CHANGED * speeds[main.gpus]:
        return None
    enough = min(gpus for gpus, speed in speeds.items() if speed >= _AS_FAST * max(speeds.values()))
    return enough if enough < max(speeds) else None
