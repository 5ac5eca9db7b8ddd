"""Finds the bottleneck of a run with no GPU, whose computing is the CPU's own work."""

from statistics import fmean

from gputide.api.diagnosis import Cause
from gputide.insight.diagnosis.findings import BottleneckVerdict, Finding, Level
from gputide.insight.diagnosis.from_steps import storage_share
from gputide.insight.diagnosis.from_telemetry import TelemetryFindings
from gputide.insight.diagnosis.gpus import RARER_CHECKPOINTS
from gputide.insight.diagnosis.host import MORE_READERS
from gputide.insight.diagnosis.runs import Run

_ADVICE = "Add a GPU, or cores. The job gets only those that serving leaves."
_WORTH_A_MENTION = 0.2


def verdict_on_cpu(run: Run, telemetry: TelemetryFindings) -> BottleneckVerdict:
    disk, cpu = telemetry.findings["storage"], telemetry.findings["cpu"]
    if run.ranks:
        return _from_steps(run, disk)
    findings = [disk, Finding("cpu", cpu.level, cpu.text, cpu.ceiling, _ADVICE)]
    loaded = sorted((f for f in findings if f.level >= Level.LIKELY), key=lambda f: -f.level)
    missing = [] if loaded else ["step phases, which a retraining records once it trains"]
    return BottleneckVerdict({each.cause: None for each in loaded}, None, findings, missing)


def _from_steps(run: Run, disk: Finding) -> BottleneckVerdict:
    waiting = fmean(rank["read"].blocked_s + rank["prepare"].blocked_s for rank in run.ranks)
    reading = waiting * (storage_share(run, disk) or 0)
    saving = max(rank["checkpoint"].wall_s for rank in run.ranks)
    queued = fmean(sum(each.queued_s for each in rank.phases.values()) for rank in run.ranks)
    working = max(0, 1 - reading - saving)
    parts: list[tuple[Cause, float, str, str]] = [
        (
            "cpu",
            working,
            f"The CPU's work takes {working:.0%} of the step, with {queued:.0%} spent waiting for "
            "a core.",
            _ADVICE,
        ),
        ("storage", reading, f"Waiting for data takes {reading:.0%} of the step.", MORE_READERS),
        ("checkpoint", saving, f"Checkpoints take {saving:.0%} of the time.", RARER_CHECKPOINTS),
    ]
    limits: dict[Cause, float | None] = {}
    findings = []
    for cause, share, text, advice in sorted(parts, key=lambda part: -part[1]):
        if limiting := share >= _WORTH_A_MENTION:
            limits[cause] = None if cause == "cpu" else 1 / max(0.01, 1 - share)
        findings.append(
            Finding(cause, Level.LIKELY if limiting else Level.CLEAR, text, None, advice)
        )
    findings += [disk] if "storage" in limits and disk.level > Level.UNSEEN else []
    return BottleneckVerdict(limits, None, findings)
