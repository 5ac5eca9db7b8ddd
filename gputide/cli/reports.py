"""`status`, `history` and `gpus telemetry`."""

from typing import Annotated

import typer

from gputide import text
from gputide.cli.common import Context
from gputide.cli.telemetry_text import tables


def status(context: Context) -> None:
    """Show where each GPU is, and why."""
    found = context.site().status()
    context.report(found, text.status(found))


def telemetry(context: Context) -> None:
    """Show what each GPU, switch port and host last reported."""
    found = context.site().telemetry()
    context.report(found, tables(found))


def history(
    context: Context,
    limit: Annotated[int, typer.Option(min=1, max=10**9, help="The newest this many.")] = 1000,
) -> None:
    """Show the audit trail: decisions with their reasons, moves and jobs."""
    entries = context.site_or_folder().history(limit)
    context.report({"entries": entries}, text.history(entries))
