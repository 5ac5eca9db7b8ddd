"""`status` and `history`."""

from typing import Annotated

import typer

from gputide import text
from gputide.cli.common import Context


def status(context: Context) -> None:
    """Show where each GPU is, and why."""
    found = context.site().status()
    context.report(found, text.status(found))


def history(
    context: Context,
    limit: Annotated[int, typer.Option(min=1, max=10**9, help="The newest this many.")] = 1000,
) -> None:
    """Show the audit trail: decisions with their reasons, moves and jobs."""
    entries = context.site_or_folder().history(limit)
    context.report({"entries": entries}, text.history(entries))
