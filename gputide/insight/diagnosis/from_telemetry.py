"""Finds a run's bottleneck from telemetry alone: are the GPUs idle, and what is full meanwhile?"""

import math
from dataclasses import dataclass

from gputide.api.diagnosis import Cause
from gputide.insight.diagnosis.findings import BottleneckVerdict, Finding, Level
from gputide.insight.diagnosis.gpus import (
    BUSY,
    GpuUse,
    gpu_use,
    judge_checkpoint,
    judge_communication,
    judge_pcie,
    judge_straggler,
)
from gputide.insight.diagnosis.host import judge_cpu, judge_storage
from gputide.insight.diagnosis.runs import ACTIVE, Run

_STEP_PHASES = "step phases: time your loop with gputide.job.phase and end_step"
# Even a well-fed GPU has gaps between its kernels.
_BEST_USE = 0.95
_SEEN_ON_THE_HOST = ("storage", "cpu", "checkpoint")


@dataclass(frozen=True)
class TelemetryFindings:
    """What a run's telemetry says. Of equal findings, the earlier is the likelier cause."""

    use: GpuUse | None
    findings: dict[Cause, Finding]


def judge_telemetry(run: Run) -> TelemetryFindings:
    """Applies every rule to the run's steady part."""
    samples = run.steady()
    use = gpu_use(samples)
    gpus = run.gpus and run.gpus - (use.unused if use else 0)
    findings = [
        judge_storage(samples),
        judge_cpu(samples, gpus and math.ceil(gpus * run.share_on_head)),
    ]
    if not (run.simulated or run.on_cpu):
        pcie = judge_pcie(samples, fixed=bool(run.gpus_by_host))
        findings[1:1] = [pcie, judge_communication(samples, gpus)]
    if use:
        findings[1:1] = [judge_checkpoint(samples, use), judge_straggler(use)]
    if not run.aligned:
        findings = list(map(_not_ruled_out, findings))
    return TelemetryFindings(use, {each.cause: each for each in findings})


def _not_ruled_out(finding: Finding) -> Finding:
    """Withdraws a clear finding on the host, which may have been recorded at another time."""
    if finding.cause not in _SEEN_ON_THE_HOST or finding.level is not Level.CLEAR:
        return finding
    text = (
        f"matching time stamps (`iostat -xt`, and `timestamp` in --query-gpu), to rule out "
        f"{finding.cause}. Over the host's recording: {finding.text}"
    )
    return Finding(finding.cause, Level.UNSEEN, text)


def verdict_from_telemetry(run: Run, telemetry: TelemetryFindings) -> BottleneckVerdict:
    use, findings = telemetry.use, list(telemetry.findings.values())
    suspects = [each for each in findings if each.level >= Level.POSSIBLE]
    suspects.sort(key=lambda each: -each.level)
    if use is None:
        return _without_gpu_readings(run, findings, suspects)
    if use.readings[-1] <= ACTIVE:
        never = "any work on the GPUs: the job is still starting, or does not use them"
        return BottleneckVerdict({}, use.mean, [use.finding(), *findings], [never])
    if use.fed:  # Busy GPUs may still be waiting for each other, which reads as work.
        suspects = [each for each in suspects if each.cause in ("communication", "straggler")]
    elif use.mean >= BUSY:  # Beside GPUs this busy, a busy core for each is normal.
        suspects = [s for s in suspects if (s.cause, s.level) != ("cpu", Level.POSSIBLE)]
    limits = {each.cause: _gain(each, use) for each in suspects}
    if not limits and (use.fed or use.mean >= BUSY):
        limits = {"gpu": None}
    return BottleneckVerdict(
        limits, use.mean, [use.finding(), *findings], [] if limits else [_STEP_PHASES]
    )


def _gain(finding: Finding, use: GpuUse) -> float | None:
    if finding.cause in ("communication", "straggler"):
        return None  # The time that they cost is hidden in the GPUs' use.
    return max(1, min(_BEST_USE / use.mean, finding.headroom or float("inf")))


def _without_gpu_readings(
    run: Run, findings: list[Finding], suspects: list[Finding]
) -> BottleneckVerdict:
    if not run.simulated:
        # Without the GPUs' use nothing follows: a disk at its limit may well be keeping up.
        smi = "GPU use, as from `nvidia-smi --query-gpu=index,utilization.gpu --format=csv -l 1`"
        return BottleneckVerdict({}, None, findings, [smi])
    # A simulated GPU is the CPU, so here only a resource that is full says anything.
    limits: dict[Cause, float | None] = {s.cause: None for s in suspects if s.level is Level.FULL}
    missing = [] if limits else [f"{_STEP_PHASES}; simulated GPUs have no readings"]
    return BottleneckVerdict(limits, None, findings, missing)
