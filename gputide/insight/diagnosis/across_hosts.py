"""Amends the verdict on a run that spanned hosts, whose network no recording shows."""

from dataclasses import replace

from gputide.base.wording import count
from gputide.insight.diagnosis.findings import BottleneckVerdict, Finding, Level
from gputide.insight.diagnosis.gpus import FEWER_EXCHANGES
from gputide.insight.diagnosis.runs import Run


def across_hosts(run: Run, verdict: BottleneckVerdict) -> BottleneckVerdict:
    """A network that is full leaves PCIe nearly idle, and the GPUs that wait for it look busy.

    So only an all_reduce phase can rule the exchange out.
    """
    limits, findings, missing = verdict.limits, verdict.findings, verdict.missing
    if "communication" in limits:
        return replace(verdict, findings=[*findings, *_network(run)])
    if any("all_reduce" in rank.phases for rank in run.ranks):
        return verdict
    findings = [f for f in findings if f.cause != "communication"]
    over = " over TCP sockets" if run.transport == "sockets" else ""
    missing = [
        *(each for each in missing if "all_reduce" not in each),
        f"an all_reduce phase: gradients pass between {len(run.gpus_by_host)} hosts{over}, and a "
        "GPU that waits for them looks busy. Or compare with a run on one host",
    ]
    if next(iter(limits), None) == "gpu" and run.transport != "rdma":
        limits = {}
    return BottleneckVerdict(limits, verdict.gpu_use, findings, missing)


def whose_readings(run: Run) -> str:
    return f"Disks and cores were read only on the first of its {len(run.gpus_by_host)} hosts."


def _network(run: Run) -> list[Finding]:
    if not run.transport:
        return []
    between = f"Gradients pass between {len(run.gpus_by_host)} hosts over"
    if run.transport == "rdma":
        return [Finding("communication", Level.LIKELY, f"{between} RDMA.")]
    advice = (
        f"Join the hosts by InfiniBand or RoCE, or keep the job on one host with at most "
        f"{count(max(run.gpus_by_host), 'GPU')}. {FEWER_EXCHANGES}"
    )
    text = f"{between} TCP sockets, as NCCL uses no RDMA there."
    return [Finding("communication", Level.LIKELY, text, advice=advice)]
