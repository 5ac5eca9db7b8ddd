"""Makes a report from a state folder, whether or not its site runs. It blocks."""

import contextlib
import sqlite3
from collections import Counter
from datetime import datetime

from gputide.api.diagnosis import Diagnosis
from gputide.api.report import Basis, LendingReport, ModelEvent, ModelHistory
from gputide.base.errors import GputideError, UsageError
from gputide.config.state import StateFolder
from gputide.controller.jobs.queue import JobQueue
from gputide.controller.journal.database import Database, open_database
from gputide.controller.journal.entries import Journal
from gputide.controller.journal.measurements import Measurements
from gputide.insight.diagnosis.diagnose import diagnose_job
from gputide.insight.report.figures import Records, compose
from gputide.insight.report.history import History
from gputide.insight.report.period import Span, given_period, last_night, moment
from gputide.insight.report.settings import ReportSettings
from gputide.insight.report.telemetry import PeriodTelemetry, read_period, read_stints
from gputide.insight.telemetry.database import TelemetryError
from gputide.insight.telemetry.reader import TelemetryReader
from gputide.lending.season import SLOT_S
from gputide.models.errors import ModelsError
from gputide.models.registry.versions import Promotion, Registry

# A long job's diagnosis takes seconds.
_MOST_DIAGNOSES = 20
# A period's end is not in it, so one that ends with the last record is made this much longer.
_INSTANT_S = 1e-5
# The hold that stood when the period began is needed too.
_HOLDS = """action = 'hold' AND time < ?2 AND id >= (
    SELECT ifnull(max(id), 0) FROM entries WHERE action = 'hold' AND time < ?1
) ORDER BY id"""


def read_report(
    state: StateFolder,
    settings: ReportSettings,
    now: datetime,
    *,
    running: bool,
    since: str | None = None,
    until: str | None = None,
) -> LendingReport:
    now_s, reader = now.timestamp() + _INSTANT_S, TelemetryReader(state.telemetry)
    asked = None
    if since is not None or until is not None:
        asked = given_period(since, until, settings.schedule.zone, now_s)
    try:
        telemetry = read_stints(reader, now_s)
    except TelemetryError as error:
        telemetry = PeriodTelemetry(str(error))
    try:
        with contextlib.closing(open_database(state.journal)) as database:
            database.execute("BEGIN")  # One view of a journal that may be changing.
            journal = Journal(database)
            history = _history(database, journal, now_s if running else None)
            recorded = _recorded(database, history, telemetry, now_s, running=running)
            period, basis = _period(asked, settings, recorded)
            holds = journal.select(_HOLDS, *(moment(time).isoformat() for time in period))
            history = history.with_holds(holds)
    except sqlite3.Error as error:
        raise GputideError(f"cannot read the journal {state.journal}: {error}") from None
    try:
        telemetry = read_period(reader, telemetry, period, [loan.span for loan in history.loans])
    except TelemetryError as error:
        telemetry = PeriodTelemetry(str(error))
    model, diagnoses = _model(Registry(state.models), period), _diagnoses(state, history, period)
    records = Records(settings, history, telemetry, model, diagnoses, recorded, running)
    return compose(records, period, basis)


def _history(database: Database, journal: Journal, now: float | None) -> History:
    kept, jobs = Measurements(database), JobQueue(database, journal).all()
    entries = journal.select("action != 'hold' ORDER BY id")
    return History.of(entries, jobs, kept.load_history(), kept.facts(), now)


def _recorded(
    database: sqlite3.Connection,
    history: History,
    telemetry: PeriodTelemetry,
    now: float,
    *,
    running: bool,
) -> Span:
    """The time from the site's first sign of life to its last."""
    edges = database.execute("SELECT min(time), max(time) FROM entries").fetchone()
    if edges[0] is None:
        raise GputideError("the site has recorded nothing yet")
    first, last = (datetime.fromisoformat(time).timestamp() for time in edges)
    signs = [
        *(stint.end.timestamp() for stint in telemetry.stints),
        *(attempt.span.end for attempt in history.attempts),
        *((slot + 0.5) * SLOT_S for slot in history.load_slots),
    ]
    return Span(first, now if running else min(now, max([last, *signs]) + _INSTANT_S))


def _period(asked: Span | None, settings: ReportSettings, recorded: Span) -> tuple[Span, Basis]:
    if asked is None:
        period, basis = last_night(settings.schedule, recorded)
    else:
        period, basis = Span(max(asked.start, recorded.start), asked.end), "given"
    if not period.seconds:
        first = moment(recorded.start).astimezone(settings.schedule.zone).isoformat(" ", "seconds")
        raise UsageError(f"the site's records begin at {first}; ask for a period after that")
    return period, basis


def _model(registry: Registry, period: Span) -> ModelHistory | str:
    try:
        promotions = registry.promotions()
    except (ModelsError, OSError) as error:
        return str(error)

    def live_at(time: float) -> str | None:
        made_live = (p for p in reversed(promotions) if p.action != "rejected")
        return next((p.version for p in made_live if p.time.timestamp() < time), None)

    events = [_event(registry, each) for each in promotions if period.holds(each.time.timestamp())]
    return ModelHistory(before=live_at(period.start), after=live_at(period.end), events=events)


def _event(registry: Registry, promotion: Promotion) -> ModelEvent:
    try:
        info = registry.info(promotion.version)
    except (ModelsError, OSError):
        return ModelEvent(**vars(promotion), synthetic=None, held_out=None)
    return ModelEvent(**vars(promotion), synthetic=info.synthetic, held_out=info.held_out)


def _diagnoses(state: StateFolder, history: History, period: Span) -> dict[str, Diagnosis]:
    """Diagnoses the jobs that had the most time in the period. The CPU counts as one GPU."""
    used: Counter[str] = Counter()
    for attempt in history.attempts:
        used.update({attempt.job.id: (attempt.gpus or 1) * attempt.span.within(period).seconds})
    found = {}
    for job_id, _ in (+used).most_common(_MOST_DIAGNOSES):
        try:
            found[job_id] = diagnose_job(state.jobs / job_id)
        except (GputideError, OSError) as error:
            found[job_id] = Diagnosis(bottleneck="unknown", summary=str(error))
    return found
