"""`import`."""

import contextlib
from pathlib import Path
from typing import Annotated, Literal

import typer

from gputide import text
from gputide.cli.common import Context
from gputide.models.events.store import EventStore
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
    layout: Annotated[
        Literal["table", "sequences"],
        typer.Option("--format", help="A sequences line is a user, then items, oldest first."),
    ] = "table",
    date_order: DateOrder = None,
    timezone: Timezone = "UTC",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Read, but store nothing.")] = False,
) -> None:
    """Load a shop's events. It is all or nothing, and a second import adds nothing."""
    from gputide.models.importing import ImportOptions, import_events, parse_columns

    options = ImportOptions(parse_columns(columns) if columns else {}, date_order, timezone, layout)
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
