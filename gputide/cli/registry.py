"""`models`. Each command works on the state folder when no site is running."""

import time
from typing import Annotated

import typer

from gputide import text
from gputide.cli.common import Context
from gputide.controller.model_desk import ModelChange, ModelDesk
from gputide.errors import GputideError, UsageError
from gputide.site.client import AdminClient

_SWAP_TIMEOUT_S = 120


def list_models(context: Context) -> None:
    """Show each model, why it is live or not, and the clicks and purchases that it led to."""
    if not (context.admin_url or context.state.root.exists()):
        raise UsageError(f"the state folder {context.state.root} does not exist; check --state-dir")
    found = _desk(context).models()
    context.report(found, text.models(found))


def promote(
    context: Context,
    version: Annotated[str, typer.Argument(metavar="VERSION", help="Such as v3.")],
    reason: Annotated[str, typer.Option(help="For the record.")] = "promoted by an operator",
) -> None:
    """Make a model live, whatever its scores. A damaged one is refused."""
    desk = _desk(context)
    _report(context, desk, desk.promote(version, text.printable(reason)))


def rollback(context: Context) -> None:
    """Return to the model that was live before, under traffic."""
    desk = _desk(context)
    _report(context, desk, desk.rollback())


def _desk(context: Context) -> AdminClient | ModelDesk:
    return context.running_site() or ModelDesk(context.state)


def _report(context: Context, desk: AdminClient | ModelDesk, change: ModelChange) -> None:
    if isinstance(desk, AdminClient):
        _wait_until_served(desk, change.version)
    context.report(change, f"Model {change.version} is live: {change.reason}")


def _wait_until_served(site: AdminClient, version: str) -> None:
    give_up_at = time.monotonic() + _SWAP_TIMEOUT_S
    while (served := site.status().model_version) != version:
        if time.monotonic() > give_up_at:
            raise GputideError(
                f"the registry names {version}, but after {_SWAP_TIMEOUT_S} s the gateway still "
                f"serves {served}; see its log, logs/gateway-HOST.log in the site's state folder"
            )
        time.sleep(0.1)
