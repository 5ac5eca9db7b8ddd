"""What went wrong, and what kept GPUs from jobs."""

import math
from collections.abc import Iterable, Sequence
from itertools import dropwhile

from gputide.api.report import Incident, JobWait
from gputide.controller.journal.entries import JournalEntry
from gputide.controller.journal.events import (
    Decided,
    JobRequeued,
    RecallTimed,
)
from gputide.insight.report.period import Span, moment
from gputide.insight.report.words import duration

_NO_WAIT = ("idle", "starting", "on_trial", "on_loan", "stopping")
_INCIDENT_CODES = {
    "move": ("recall_overdue", "owner_mismatch", "gpu_lost", "lease_lost", "cuda_error"),
    "recall": ("loan_failed", "surge", "queue", "slo", "stale", "frozen", "outage"),
    "hold": ("outage",),
    "host": ("host_out", "gateway_out"),
    "job": ("failed", "lost", "refused", "adopted", "start_failed"),
    "start": ("start_failed",),
    "model": ("withdrawn",),
    "journal": ("lost", "unwritable"),
}


def find_incidents(entries: Iterable[JournalEntry], down: Iterable[Span]) -> list[Incident]:
    found = [
        Incident(time=entry.time, code=entry.code, reason=entry.reason)
        for entry in entries
        if _is_incident(entry)
    ]
    for span in down:
        reason = f"the controller was down for {duration(span.seconds)}"
        found.append(Incident(time=moment(span.start), code="controller_down", reason=reason))
    return sorted(found, key=lambda incident: incident.time)


def _is_incident(entry: JournalEntry) -> bool:
    event = entry.event
    if isinstance(event, RecallTimed) and event.ended:
        # A quarantine ends a recall at once, and it is then never journalled as overdue.
        return event.serving < event.gpus
    return (
        entry.action == "quarantine"
        or entry.code in _INCIDENT_CODES.get(entry.action, ())
        or (isinstance(event, JobRequeued) and event.stop == "unseen")
    )


def job_waits(entries: Iterable[JournalEntry], on_record: Sequence[Span]) -> list[JobWait]:
    """The causes that kept GPUs from jobs, longest first. A decision stands until the next."""
    decisions = [(e.time.timestamp(), e.event) for e in entries if isinstance(e.event, Decided)]
    ends = [*(start for start, _ in decisions[1:]), math.inf]
    found: dict[tuple[str, str], JobWait] = {}
    for (start, decision), end in zip(decisions, ends, strict=False):
        seconds = Span(start, end).shared_s(on_record)
        code = decision.refusal or decision.code
        if decision.action == "hold" and code not in _NO_WAIT and seconds > 0:
            cause = code, decision.cause
            seconds += found[cause].seconds if cause in found else 0
            found[cause] = JobWait(code=code, seconds=seconds, reason=decision.reason)
    return sorted(found.values(), key=lambda wait: -wait.seconds)


def explain_no_loan(
    entries: Sequence[JournalEntry], waited: Sequence[JobWait], *, all_down: bool, unscheduled: bool
) -> str:
    """Says why nothing was lent in the period that `entries` are from."""
    if all_down:
        return "the controller was down"
    since_a_lend = list(dropwhile(lambda entry: entry.action != "lend", entries))
    undone = [entry for entry in since_a_lend if entry.action in ("recall", "quarantine")]
    refused = [entry for entry in entries if (entry.action, entry.code) == ("job", "refused")]
    if undone:
        return f"a lend was begun and undone: {undone[-1].reason}"
    if waited:
        return f"for {duration(waited[0].seconds)}, {waited[0].reason}"
    if refused:
        return refused[-1].reason
    if since_a_lend:
        return "a lend had begun, but no GPU had arrived"
    return "no job wanted GPUs" + (", and schedule.nightly is not set" if unscheduled else "")
