"""A report in words, which the terminal and the page each lay out in their own way.

A figure that is above zero never reads as zero.
"""

from collections.abc import Callable, Sequence
from datetime import datetime, tzinfo
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from gputide.api.report import (
    ForecastError,
    GpuHours,
    JobFigures,
    LendingReport,
    LostWork,
    ModelEvent,
    ModelHistory,
    PeriodBudget,
    Pools,
    PoolUse,
    RecallFigures,
)
from gputide.base.wording import count
from gputide.models.registry.metadata import HeldOutScores

_BASES = {
    "schedule": "up to 12 hours each side of the nightly run",
    "last_day": "up to 24 hours, to the last record",
    "given": "as asked",
}
_FATES = {
    "useful": ("Useful", "a job ran, and its work was kept"),
    "overhead": ("Overhead", "changing to training and back, and waiting for a job to start"),
    "unsaved": ("Unsaved", "not yet saved when the job was killed"),
    "failed": ("Failed", "the job failed or was cancelled"),
    "rejected": ("Rejected", "the retrained model was not promoted"),
    "unknown": ("Unknown", "the job was cut off, and what it had saved was not measured"),
}
_OF_LENDING = ("GPU-hours", "Recalls", "GPU use")
_MOST_ROWS = 20
_Clock = Callable[[datetime], str]

_BRIEF_S = 0.5


class Section(NamedTuple):
    title: str
    # Without a header, each row is a name and its value.
    rows: Sequence[tuple[str, ...]]
    header: Sequence[str] = ()
    note: str = ""


def zone_of(report: LendingReport) -> tzinfo | None:
    return ZoneInfo(report.timezone) if report.timezone else report.since.tzinfo


def _clock_of(report: LendingReport) -> _Clock:
    form = "%H:%M:%S" if report.since.date() == report.until.date() else "%b %d %H:%M:%S"
    return lambda time: time.astimezone(zone_of(report)).strftime(form)


def title(report: LendingReport) -> str:
    given = "Report" if report.cpu_only else "GPU report"
    name = given if report.basis == "given" else "The last night"
    return name + (" (simulated GPUs)" if report.simulated and not report.cpu_only else "")


def period(report: LendingReport) -> str:
    since, until = (f"{time:%Y-%m-%d %H:%M}" for time in (report.since, report.until))
    return (
        f"{since} to {until}, {report.timezone or f'UTC{report.until:%z}'}: {_BASES[report.basis]}"
    )


def summary(report: LendingReport) -> list[tuple[str, str]]:
    def known(field: str, in_words: Callable[[Any], str]) -> str:
        value = getattr(report, field)
        return f"unknown: {report.unknown[field]}" if value is None else in_words(value)

    wrong = count(len(report.incidents), "incident") if report.incidents else "nothing on record"
    hardware = known("simulated", lambda simulated: "simulated" if simulated else "real")
    rows = [
        ("Hardware", hardware + (", with no GPU" if report.cpu_only else "")),
        ("GPU-hours", _gpu_hours_text(report.gpu_hours, report.why_no_loan)),
        ("Work lost", _lost_text(report.lost)),
        *([("Requests", _requests_text(report.budget))] if report.budget else []),
        ("Error budget", known("budget", _budget_text)),
        ("Forecast", known("forecast", _forecast_text)),
        ("Recalls", _recalls_text(report.recalls)),
        ("Model", known("model", _model_text)),
        ("GPU use", known("pools", _pools_text)),
        ("Controller down", known("controller_down_s", lambda s: duration(s) if s else "never")),
        ("Went wrong", wrong),
    ]
    return [row for row in rows if not (report.cpu_only and row[0] in _OF_LENDING)]


def sections(report: LendingReport) -> dict[str, list[Section]]:
    """The report's tables, by the field that they show. An empty one is left out."""
    clock = _clock_of(report)
    wrong = [(clock(each.time), each.reason) for each in report.incidents]
    waits = [(duration(each.seconds), each.reason) for each in report.waits]
    found = {
        "incidents": [_newest(Section("What went wrong", wrong, ("Time", "What")))],
        "gpu_hours": [_gpu_hours(report)],
        "waits": [Section("Why jobs waited", waits, ("For", "Why, as last recorded"))],
        "recalls": [_newest(_recalls(report, clock))],
        "jobs": _jobs(report),
        "model": [_newest(_models(report, clock))],
        "pools": [_pools(report)],
    }
    return {name: [each for each in some if each.rows] for name, some in found.items()}


def _newest(section: Section) -> Section:
    if len(section.rows) <= _MOST_ROWS:
        return section
    note = f"The last {_MOST_ROWS} of {len(section.rows):,}; --json has all. {section.note}"
    return section._replace(rows=section.rows[-_MOST_ROWS:], note=note)


def _gpu_hours(report: LendingReport) -> Section:
    hours = report.gpu_hours.model_dump()
    rows = [
        (name, amount(hours[field]), percent(hours[field] / hours["lent"]), meaning)
        for field, (name, meaning) in _FATES.items()
        if hours[field]
    ]
    return Section("What became of the lent time", rows, ("Kind", "GPU-hours", "Share", "Meaning"))


def _recalls(report: LendingReport, clock: _Clock) -> Section:
    rows = [
        (clock(each.time), _outcome_text(each), _why_text(each), _phases_text(each))
        for each in report.recalls
    ]
    note = "Each phase has the time of the GPU that was slowest in it. Brief ones are left out."
    return Section("Recalls", rows, ("Time", "Took", "Why", "Phases"), note)


def _jobs(report: LendingReport) -> list[Section]:
    found = []
    for job in sorted(report.jobs, key=lambda job: (-job.gpu_hours, -job.ran_s))[:_MOST_ROWS]:
        rows = {
            "State": job.state,
            "Reason": job.reason,
            "Ran": _ran_text(job),
            "Hosts": _hosts_text(job) if len(job.hosts) > 1 else None,
            "Work lost": _lost_text(job.lost) if job.lost.attempts else None,
            "Bottleneck": job.diagnosis,
            "To speed it up": job.advice,
        }
        name = job.id + (f": {job.name}" if job.name else "")
        found.append(Section(name, [(label, words) for label, words in rows.items() if words]))
    if (more := len(report.jobs) - _MOST_ROWS) > 0:
        found.append(Section("Other jobs", [(count(more, "more job"), "--json has all")]))
    return found


def _models(report: LendingReport, clock: _Clock) -> Section:
    rows = [
        (
            clock(each.time),
            each.version + (" (synthetic)" if each.synthetic else ""),
            _model_event_text(each),
            _scores_text(each.held_out),
        )
        for each in (report.model.events if report.model else ())
    ]
    return Section("Models", rows, ("Time", "Version", "What", "Scores"))


def _pools(report: LendingReport) -> Section:
    if not (pools := report.pools):
        return Section("", [])
    uses = {
        "One shared pool": pools.shared,
        "Separate pools": pools.separate,
        "- for serving": pools.serving,
        "- for training": pools.training,
    }
    rows = [(name, _pool_use_text(use)) for name, use in uses.items()]
    note = (
        f"The serving pool is the fewest GPUs that, with the gateways' CPUs, hold the peak of "
        f"{pools.peak_rps:,g} req/s within the SLO, with none to spare. The training pool is the "
        f"most that jobs had at once. Busy is a job running, or requests at {pools.gpu_rps:,g} a "
        f"second for each GPU, over the {duration(pools.compared_s)} of known load. It is "
        "calculated, and is not the GPUs' own utilization."
    )
    return Section("Against separate pools", rows, note=note)


def _gpu_hours_text(hours: GpuHours, why_no_loan: str | None) -> str:
    if why_no_loan:
        return f"none lent: {why_no_loan}"
    share = percent(hours.useful / hours.lent)
    unknown = f", {amount(hours.unknown)} unknown" if hours.unknown else ""
    return f"{amount(hours.lent)} lent, {amount(hours.useful)} useful ({share}){unknown}"


def _ran_text(job: JobFigures) -> str:
    if not job.attempts:
        return "not in this period"
    attempts = count(job.attempts, "attempt")
    if not job.most_gpus:
        return f"{duration(job.ran_s)} on the CPU, in {attempts}"
    return (
        f"{amount(job.gpu_hours)} GPU-hours, {amount(job.useful_gpu_hours)} useful, in "
        f"{attempts} on up to {count(job.most_gpus, 'GPU')}"
    )


def _hosts_text(job: JobFigures) -> str:
    over = {"rdma": ", over RDMA", "sockets": ", over TCP sockets"}.get(job.transport or "", "")
    return ", ".join(job.hosts) + over


def _why_text(recall: RecallFigures) -> str:
    return recall.reason + (f"; it stopped {', '.join(recall.jobs)}" if recall.jobs else "")


def _lost_text(work: LostWork) -> str:
    if not work.attempts:
        return "none"
    ended = f"{count(work.attempts, 'attempt')} cut off"
    if work.seconds is None:
        return f"unknown: {ended}, and the loss was not measured"
    if work.steps is None:
        return f"{duration(work.seconds)} and an unknown number of steps: {ended}"
    about = "about" if work.complete else "at least"
    return f"{about} {count(work.steps, 'step')} and {duration(work.seconds)}: {ended}"


def _requests_text(found: PeriodBudget) -> str:
    tallies = found.by_sender
    senders = {
        "from shoppers": tallies.shoppers,
        "from load tests": tallies.tests,
        "from the controller's probes": tallies.probes,
        "from shoppers, load tests or probes, which release 0.3.0 stored as one": tallies.unknown,
    }
    return "; ".join(
        f"{tally.requests:,} {words} ({tally.missed:,} missed)"
        for words, tally in senders.items()
        if tally.requests
    )


def _budget_text(found: PeriodBudget) -> str:
    if not found.requests:
        return "none spent: there were only probes, which do not count"
    lent = f"; {found.missed_while_lent:,} of {found.requests_while_lent:,} while GPUs were lent"
    return (
        f"{percent(found.spent)} spent: {found.missed:,} of "
        f"{count(found.requests, 'request')} missed the SLO, which allows "
        f"{100 * (1 - found.target):.3g}%"
        f"{lent if found.requests_while_lent else ''}"
    )


def _forecast_text(error: ForecastError) -> str:
    share = (
        "" if error.relative_error is None else f" ({percent(error.relative_error)} of the load)"
    )
    above = (
        f"load exceeded it and its margin {percent(error.above_margin)} of the time"
        if error.above_margin
        else "load never exceeded it and its margin"
    )
    off = f"off by {amount(error.mean_error_rps)} req/s on average{share}"
    return f"in the {duration(error.judged_s)} that could be judged, {off}; {above}"


def _recalls_text(found: Sequence[RecallFigures]) -> str:
    if not found:
        return "none"
    ended = [recall for recall in found if recall.took_s is not None]
    counts = {
        "on time": sum(bool(recall.on_time) for recall in ended),
        "late or incomplete": sum(not recall.on_time for recall in ended),
        "not seen to end": len(found) - len(ended),
    }
    words = ", ".join(f"{number} {what}" for what, number in counts.items() if number)
    if slowest := max(ended, key=lambda recall: recall.took_s or 0, default=None):
        words += f"; {'the slowest' if len(ended) > 1 else 'it'} took {_took(slowest)}"
    return words


def _outcome_text(recall: RecallFigures) -> str:
    if recall.took_s is None:
        return "not seen to end"
    if recall.serving != recall.gpus:
        return f"{_took(recall)}; only {recall.serving} of {recall.gpus} came back"
    return _took(recall) + ("" if recall.on_time else ", LATE")


def _phases_text(recall: RecallFigures) -> str:
    return ", ".join(
        f"{name} {duration(s)}" for name, s in recall.phases_s.items() if s >= _BRIEF_S
    )


def _model_text(change: ModelHistory) -> str:
    rejected = [each.version for each in change.events if each.action == "rejected"]
    if change.after is None:
        words = "none was live"
    elif change.before == change.after:
        words = f"still {change.after}"
    else:
        words = f"{change.after} went live" + (f", after {change.before}" if change.before else "")
    return words + (f"; rejected: {', '.join(rejected)}" if rejected else "")


def _model_event_text(event: ModelEvent) -> str:
    what = event.reason if event.action == "rolled_back" else f"{event.action}: {event.reason}"
    return what + (f" (by {event.author})" if event.author else "")


def _scores_text(held_out: HeldOutScores | None) -> str:
    if held_out is None:
        return "not scored"
    return (
        f"NDCG@10 {held_out.ndcg:.3f}, HR@10 {held_out.hr:.3f} "
        f"(popular list: {held_out.popular_ndcg:.3f}, {held_out.popular_hr:.3f})"
    )


def _pools_text(found: Pools) -> str:
    return (
        f"{_pool_use_text(found.shared)}; separate pools would be {_pool_use_text(found.separate)}"
    )


def _pool_use_text(use: PoolUse) -> str:
    return count(use.gpus, "GPU") + ("" if use.busy is None else f", {percent(use.busy)} busy")


def _took(recall: RecallFigures) -> str:
    return f"{duration(recall.took_s or 0)} of {recall.deadline_s:g} s"


def duration(seconds: float) -> str:
    if seconds < 9.95:
        return "under 0.1 s" if 0 < seconds < 0.05 else f"{seconds:.1f} s"
    if (whole := round(seconds)) < 600:
        return f"{whole} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return " ".join(f"{n:,} {unit}" for n, unit in ((hours, "h"), (minutes, "min")) if n)


def amount(value: float) -> str:
    if 0 < value < 0.001:
        return "under 0.001"
    return f"{value:,.1f}" if value >= 1 else f"{value:.2g}"


def percent(share: float) -> str:
    return "under 1%" if 0 < share < 0.005 else f"{share:,.0%}"
