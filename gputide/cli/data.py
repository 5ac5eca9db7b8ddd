"""`import` and `train`."""

import contextlib
import dataclasses
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from gputide import text
from gputide.cli.common import Context
from gputide.cli.jobs import Gpus, Wait, sized, wait_for
from gputide.errors import GputideError, UsageError
from gputide.models.events.store import EventStore
from gputide.site.client import SiteDownError
from gputide.wording import count

Columns = Annotated[
    str | None,
    typer.Option(metavar="user=A,item=B,time=C", help="Name the columns that were not recognised."),
]
DateOrder = Annotated[
    Literal["dmy", "mdy"] | None, typer.Option(help="How to read a date such as 03/04/2026.")
]
Timezone = Annotated[str, typer.Option(metavar="ZONE", help="Of times that name none.")]


def import_files(
    context: Context,
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="CSV, compressed or not.")],
    columns: Columns = None,
    date_order: DateOrder = None,
    timezone: Timezone = "UTC",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Read, but store nothing.")] = False,
) -> None:
    """Load a shop's events. It is all or nothing, and a second import adds nothing."""
    from gputide.models.importing import ImportOptions, import_events, parse_columns

    options = ImportOptions(parse_columns(columns) if columns else {}, date_order, timezone)
    if not dry_run:
        context.state.create()
    with contextlib.nullcontext() if dry_run else EventStore(context.state.events) as store:
        report = import_events(files, store, options)
    chosen = [
        ("Columns", f"{file}: {', '.join(f'{role}={name}' for role, name in roles.items())}")
        for file, roles in report.columns.items()
    ]
    rows = [
        ("Would import" if dry_run else "Imported", count(report.imported, "event")),
        ("Skipped", text.tally(report.skipped_by_reason)),
        ("Holds", f"{count(report.users, 'user')} and {count(report.items, 'item')}"),
        ("Period", f"{report.first} to {report.last}" if report.first else "-"),
    ]
    context.report(report, text.table([*chosen, *rows]))


def train(
    context: Context,
    wait: Wait = False,
    local: Annotated[bool, typer.Option("--local", help="Train here and now; no site.")] = False,
    gpus: Gpus = "1:all",
) -> None:
    """Retrain on the stored events. A model that passes its check goes live under traffic."""
    if local:
        _report_outcome(context, _train_here(context))
        return
    submission = sized(gpus, command=None)
    try:
        site = context.site()
        job = site.submit(submission)
    except SiteDownError as error:
        raise GputideError(f"{error}\n`gputide train --local` needs no site.") from None
    if not wait:
        pending = {**job.model_dump(), "version": None, "promoted": None}
        context.report(pending, f"{job.id} {job.reason}")
        return
    job = wait_for(context, site, job)
    if job.result is None:
        raise GputideError(f"{job.id} {job.reason}")
    _report_outcome(context, {"id": job.id, "state": job.state, **job.result})


def _train_here(context: Context) -> dict[str, Any]:
    if context.admin_url:
        raise UsageError("--local trains in the state folder, so it cannot take --admin-url")
    from gputide.retraining.local import train_locally

    context.state.create()
    with contextlib.redirect_stdout(sys.stderr if context.json else sys.stdout):
        return dataclasses.asdict(train_locally(context.state, context.config.training))


def _report_outcome(context: Context, outcome: dict[str, Any]) -> None:
    model = f"Model {outcome['version']}{' of the synthetic shop' if outcome['synthetic'] else ''}"
    verdict = "is live" if outcome["promoted"] else "was not promoted"
    context.report(outcome, f"{model} {verdict}: {outcome['reason']}")
