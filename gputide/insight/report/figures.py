"""Works out a report's figures from the records. It reads no file and no clock."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from gputide.api.diagnosis import Diagnosis
from gputide.api.report import (
    Basis,
    JobFigures,
    LendingReport,
    Load,
    ModelHistory,
    Pools,
    PoolUse,
    Stint,
)
from gputide.api.telemetry import CPU
from gputide.insight.report import incidents
from gputide.insight.report.history import (
    Attempt,
    History,
    Loan,
    gpu_hours,
    job_figures,
    lost_work,
    stints_of,
)
from gputide.insight.report.period import Span, moment
from gputide.insight.report.settings import ReportSettings
from gputide.insight.report.telemetry import PeriodTelemetry, forecast_error, period_budget
from gputide.lending.capacity import Capacity
from gputide.lending.season import SLOT_S

# Telemetry is stored every few seconds, so it starts after the history and ends before it.
_LAG_S = 15

_MOST_GPUS = 1024
_NO_GPU = "the site has no GPU"


class Records(NamedTuple):
    """All that was read from the state folder for one report."""

    settings: ReportSettings
    history: History
    telemetry: PeriodTelemetry
    # The registry's changes, or why they could not be read.
    model: ModelHistory | str
    diagnoses: Mapping[str, Diagnosis]
    # From the site's first sign of life to its last.
    recorded: Span
    running: bool


def compose(records: Records, period: Span, basis: Basis) -> LendingReport:
    settings, history, telemetry, model, diagnoses, recorded, running = records
    entries = [entry for entry in history.entries if period.holds(entry.time.timestamp())]
    before_telemetry, down = _telemetry_gaps(telemetry.stints, period, running=running)
    on_record = period.without(_unrecorded(history.attempts, telemetry.stints, down))
    loans = [part for loan in history.loans for part in _lent(loan, telemetry.stints, on_record)]
    hours = gpu_hours(loans, history.attempts, period)
    waits = incidents.job_waits(history.entries, recorded.parts_in(on_record))
    load = telemetry.load or _load_in_slots(history.load_slots, period)
    stints = _cut(telemetry.stints, period)
    cpu_only = {stint.gpu for stint in stints} == {CPU}
    pools = _NO_GPU if cpu_only else _pools(records, load, period, loans)
    budget = period_budget(telemetry.answers, telemetry.answers_while_lent, settings.slo.target)
    forecast = forecast_error(telemetry.totals)
    simulated = [
        settings.simulated,
        telemetry.simulated,
        *(d.simulated or None for d in diagnoses.values()),
    ]
    why_no_loan = incidents.explain_no_loan(
        entries,
        waits,
        all_down=down == [period] or recorded.end <= period.start,
        unscheduled=settings.stored and settings.schedule.nightly is None,
    )
    report = LendingReport(
        simulated=next((each for each in simulated if each is not None), None),
        cpu_only=cpu_only,
        since=moment(period.start).astimezone(settings.schedule.zone),
        until=moment(period.end).astimezone(settings.schedule.zone),
        timezone=settings.schedule.timezone,
        basis=basis,
        gpu_hours=hours,
        why_no_loan=None if hours.lent else _NO_GPU if cpu_only else why_no_loan,
        lost=lost_work(history.attempts, period),
        budget=budget,
        forecast=forecast,
        recalls=[recall for recall in history.recalls if period.holds(recall.time.timestamp())],
        model=None if isinstance(model, str) else model,
        jobs=_jobs(history, diagnoses, period),
        waits=waits,
        pools=None if isinstance(pools, str) else pools,
        controller_down_s=None
        if before_telemetry == period
        else sum(span.seconds for span in down),
        incidents=incidents.find_incidents(entries, down),
        unknown={},
        notes=_notes(
            records, period, before_telemetry, overspent=bool(budget and budget.spent > 1)
        ),
        stints=[
            *stints_of(
                history.entries,
                history.loans,
                before_telemetry.within(recorded).parts_in(on_record),
            ),
            *stints,
        ],
        load=load,
        entries=entries,
    )
    reasons = {
        "simulated": "the state folder does not say",
        "budget": telemetry.problem or "no request was counted",
        "forecast": telemetry.problem
        or "none fell due under shoppers' load; load tests do not count",
        "controller_down_s": telemetry.problem or "the stored telemetry does not reach back",
        "model": str(model),
        "pools": str(pools),
    }
    report.unknown = {name: why for name, why in reasons.items() if getattr(report, name) is None}
    return report


def _telemetry_gaps(
    stints: Sequence[Stint], period: Span, *, running: bool
) -> tuple[Span, list[Span]]:
    """The time before the telemetry begins, and the times after it with no controller."""
    if not (spans := _spans(stints)):
        return period, []
    first, last = min(span.start for span in spans), max(span.end for span in spans)
    end = last if running or period.end - last < _LAG_S else period.end
    return Span(0, first).within(period), Span(first, end).within(period).without(spans)


def _unrecorded(
    ran: Sequence[Attempt], stints: Sequence[Stint], down: Sequence[Span]
) -> list[Span]:
    """When the site stood still, by the telemetry or, where that is silent, by a job's clock.

    A job that outlived its controller shows that its GPUs stayed lent meanwhile.
    """
    seen, telemetry = [each.span for each in ran if not each.unseen], _spans(stints)
    return [
        *(part for span in down for part in span.without(seen)),
        *(part for each in ran if each.gap for part in each.gap.without([*telemetry, *seen])),
    ]


def _lent(loan: Loan, stints: Sequence[Stint], on_record: Sequence[Span]) -> list[Span]:
    """When a GPU was lent. After the history's last sign of that, only the telemetry counts."""
    rest = Span(loan.span.end, loan.home)
    seen = rest.parts_in(_spans([s for s in stints if s.gpu == loan.gpu])) if rest.seconds else []
    return [part for span in (loan.span, *seen) for part in span.parts_in(on_record)]


def _spans(stints: Sequence[Stint]) -> list[Span]:
    return [Span(stint.start.timestamp(), stint.end.timestamp()) for stint in stints]


def _cut(stints: Sequence[Stint], period: Span) -> list[Stint]:
    since, until = map(moment, period)
    return [
        Stint(gpu=each.gpu, use=each.use, start=max(each.start, since), end=min(each.end, until))
        for each in stints
        if each.start < until and since < each.end
    ]


def _load_in_slots(slots: Mapping[int, float], period: Span) -> Load | None:
    """The load from the forecast's own history, for a period with no telemetry."""
    if not (known := [slot for slot in slots if period.holds((slot + 0.5) * SLOT_S)]):
        return None
    wanted = range(min(known), max(known) + 1)
    gaps: list[float | None] = [None] * len(wanted)
    return Load(
        step_s=SLOT_S,
        times=[slot * SLOT_S for slot in wanted],
        requests_per_s=[slots.get(slot) for slot in wanted],
        forecast_rps=gaps,
        forecast_peak_rps=gaps,
        capacity_rps=gaps,
    )


def _pools(records: Records, load: Load | None, period: Span, loans: Sequence[Span]) -> Pools | str:
    """The comparison with separate pools, or why there is none."""
    history = records.history
    if not load:
        return "no load is on record for this period"
    if "gpu_rps" not in history.facts:
        return "no GPU's capacity has been measured"
    earlier = (rps for slot, rps in history.load_slots.items() if slot * SLOT_S < period.end)
    found = _compare_pools(
        load=load,
        period=period,
        earlier_peak_rps=max(earlier, default=0),
        loans=loans,
        attempts=[each for each in history.attempts if each.span.within(period).seconds],
        facts=history.facts,
        settings=records.settings,
    )
    return found or "no number of GPUs would hold the peak within the SLO"


def _jobs(history: History, diagnoses: Mapping[str, Diagnosis], period: Span) -> list[JobFigures]:
    found = []
    for job in history.jobs:
        ended = job.ended.timestamp() if job.ended else period.end
        if job.submitted.timestamp() < period.end and ended >= period.start:
            found.append(figures := job_figures(job, history.attempts, period))
            if diagnosis := diagnoses.get(job.id):
                figures.bottleneck, figures.diagnosis = diagnosis.bottleneck, diagnosis.summary
                figures.advice = diagnosis.fixes[0].advice if diagnosis.fixes else None
    return found


def _notes(records: Records, period: Span, before_telemetry: Span, *, overspent: bool) -> list[str]:
    stored_until = max((stint.end.timestamp() for stint in records.telemetry.stints), default=None)
    stale = records.running and stored_until is not None and period.end - stored_until > _LAG_S
    notes = {
        "The SLO was missed in this period.": overspent,
        "The site is not running, so this is from its state folder.": not records.running,
        "The state folder does not hold the site's settings, so the schedule and the SLO are "
        "those of --config, or else the defaults.": not records.settings.stored,
        "The stored telemetry begins within this period. The budget, the forecast and the "
        "controller's time down cover only the rest.": _LAG_S
        < before_telemetry.seconds
        < period.seconds,
        "The stored telemetry ends before this period does, and so do the figures that need it. "
        "`gputide status` says if it is not being stored.": stale,
        "GPUs have been lent since this period ended; choose another with --since.": any(
            loan.span.start >= period.end for loan in records.history.loans
        ),
    }
    return [note for note, applies in notes.items() if applies]


def _compare_pools(
    *,
    load: Load,
    period: Span,
    earlier_peak_rps: float,
    loans: Sequence[Span],
    attempts: Sequence[Attempt],
    facts: Mapping[str, float],
    settings: ReportSettings,
) -> Pools | None:
    """Compares the shared pool with a serving pool sized for the peak plus a training pool.

    It covers only the time for which the load is known. None if no number of GPUs holds the peak.
    """
    steps = (Span(time, time + load.step_s).within(period) for time in load.times)
    rates = zip(steps, load.requests_per_s, strict=True)
    known = [(step, rps) for step, rps in rates if rps is not None and step.seconds]
    gpus, gpu_rps = round(facts["gpus"]), facts["gpu_rps"]
    peak_rps = max([earlier_peak_rps, *(rps for _, rps in known)])
    if not known or (serving := _gpus_for(peak_rps, facts, settings)) is None:
        return None
    seconds = sum(step.seconds for step, _ in known)
    ran = [(each.gpus, each.span.shared_s(step for step, _ in known)) for each in attempts]
    counted = (each for each, (_, ran_s) in zip(attempts, ran, strict=True) if ran_s)
    training = _most_at_once(counted)
    trained_s = sum(size * ran_s for size, ran_s in ran)
    # What the serving pool would leave to the gateways' CPUs is no GPU's work, on either side.
    served = [(step, step.seconds * min(rps / gpu_rps, serving)) for step, rps in known]
    served_s = sum(busy_s for _, busy_s in served)
    shared_served_s = sum(
        min(busy_s, max(0, step.seconds * gpus - step.shared_s(loans))) for step, busy_s in served
    )

    def use(size: int, busy_s: float) -> PoolUse:
        return PoolUse(gpus=size, busy=round(busy_s / (size * seconds), 4) if size else None)

    return Pools(
        compared_s=round(seconds, 1),
        peak_rps=round(peak_rps, 1),
        gpu_rps=round(gpu_rps, 1),
        shared=use(gpus, shared_served_s + trained_s),
        separate=use(serving + training, served_s + trained_s),
        serving=use(serving, served_s),
        training=use(training, trained_s),
    )


def _most_at_once(attempts: Iterable[Attempt]) -> int:
    """The most GPUs on which jobs ran at one time."""
    changes = [edge for a in attempts for edge in ((a.span.start, a.gpus), (a.span.end, -a.gpus))]
    return max(accumulate(change for _, change in sorted(changes)), default=0)


def _gpus_for(rps: float, facts: Mapping[str, float], settings: ReportSettings) -> int | None:
    """The fewest GPUs that hold this load, by the lending policy's own model of capacity."""
    capacity = Capacity(facts["cpu_rps"], lone_s=facts["lone_s"], burst_s=facts["burst_s"])
    sizes = range(settings.min_serving_gpus, _MOST_GPUS)
    fits = (n for n in sizes if capacity.holds_rps(n * facts["gpu_rps"], settings.slo) >= rps)
    return next(fits, None)
