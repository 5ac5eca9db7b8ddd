"""`recall`, `freeze`, `unfreeze`, `sale`, `shadow`, `gpus` and `hosts`."""

import time
from collections.abc import Callable
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from gputide.api.overrides import Kind, Override, OverrideEnding, OverrideRequest
from gputide.api.status import GpuStatus, Status
from gputide.base.errors import GputideError, UsageError
from gputide.cli.common import Context, Owner, owner_or_login
from gputide.tools import text

Reason = Annotated[str | None, typer.Option(help="For the record.")]
Starts = Annotated[
    str | None,
    typer.Option("--from", metavar="TIME", help="Such as 2026-11-27 or 18:00. [default: now]"),
]
Until = Annotated[str | None, typer.Option(metavar="TIME", help="A date includes that whole day.")]
Lasts = Annotated[
    str | None, typer.Option("--for", metavar="LENGTH", help="Such as 90m or 3d. [default: 1d]")
]
Zone = Annotated[
    str | None, typer.Option(metavar="ZONE", help="Of these times. [default: schedule.timezone]")
]
Gpu = Annotated[str, typer.Argument(metavar="GPU", help="Its id, such as gpu-3, or its UUID.")]
Host = Annotated[str, typer.Argument(metavar="HOST", help="Such as host-2.")]
Number = Annotated[int | None, typer.Option("--id", help="Only this one, also if it is to come.")]
Wait = Annotated[bool, typer.Option("--wait", help="Return once the GPUs serve.")]

_POLL_S = 0.5


def recall(
    context: Context,
    wait: Wait = False,
    until: Until = None,
    lasts: Lasts = None,
    timezone: Zone = None,
    owner: Owner = None,
    reason: Reason = None,
) -> None:
    """Bring all GPUs home, and hold them until `unfreeze` or the expiry."""
    override = _add_override(
        context, "recall", owner, reason, until=until, lasts=lasts, timezone=timezone
    )
    if wait:
        _wait_until_serving(context, lambda _: True)
    _report(context, override, "All GPUs serve." if wait else "All GPUs are recalled.")


def freeze(
    context: Context,
    starts: Starts = None,
    until: Until = None,
    lasts: Lasts = None,
    timezone: Zone = None,
    owner: Owner = None,
    reason: Reason = None,
) -> None:
    """Allow no loans for a time. GPUs are recalled so as to be home when it begins."""
    period = {"starts": starts, "until": until, "lasts": lasts, "timezone": timezone}
    _report(
        context, _add_override(context, "freeze", owner, reason, **period), "No loans in this time."
    )


def unfreeze(
    context: Context,
    number: Number = None,
    everything: Annotated[bool, typer.Option("--all", help="Those to come as well.")] = False,
    owner: Owner = None,
) -> None:
    """End the recalls and freezes that are in force, whoever set them."""
    _end_overrides(context, ["recall", "freeze"], owner, id=number, all=everything)


def sale(
    context: Context,
    starts: Starts = None,
    until: Until = None,
    lasts: Lasts = None,
    rps: Annotated[float | None, typer.Option(help="The peak, in requests a second.")] = None,
    factor: Annotated[
        float | None, typer.Option(help="Or as a multiple of the usual peak. [default: 3]")
    ] = None,
    cancel: Annotated[int | None, typer.Option(metavar="ID", help="Call that sale off.")] = None,
    timezone: Zone = None,
    owner: Owner = None,
    reason: Reason = None,
) -> None:
    """Announce a sale. Enough GPUs for its peak are home when it begins."""
    if cancel is not None:
        _end_overrides(context, ["sale"], owner, id=cancel)
        return
    period = {"starts": starts, "until": until, "lasts": lasts, "timezone": timezone}
    override = _add_override(context, "sale", owner, reason, rps=rps, factor=factor, **period)
    _report(context, override, f"Loans will leave room for {override.rps:g} req/s, or else stop.")


def shadow(
    context: Context,
    off: Annotated[bool, typer.Option("--off", help="End shadow mode.")] = False,
    until: Until = None,
    lasts: Lasts = None,
    timezone: Zone = None,
    owner: Owner = None,
    reason: Reason = None,
) -> None:
    """Decide and record, but lend nothing. `history` shows what would have been lent."""
    if off:
        _end_overrides(context, ["shadow"], owner)
        return
    override = _add_override(
        context, "shadow", owner, reason, until=until, lasts=lasts, timezone=timezone
    )
    _report(context, override, "Nothing more is lent.")


def list_gpus(context: Context) -> None:
    """Show each GPU's host and use."""
    gpus = context.site().status().gpus
    context.report({"gpus": gpus}, text.gpus(gpus) or "This site has no GPUs.")


def move(
    context: Context,
    gpu: Gpu,
    host: Host,
    wait: Wait = False,
    force: Annotated[bool, typer.Option("--force", help="Even if serving needs it now.")] = False,
    until: Until = None,
    lasts: Lasts = None,
    timezone: Zone = None,
    owner: Owner = None,
    reason: Reason = None,
) -> None:
    """Have a GPU serve on another host, unlent, until the expiry. Its own host ends that."""
    period = {"until": until, "lasts": lasts, "timezone": timezone}
    standing = context.site().status().overrides
    override = _add_override(
        context, "move", owner, reason, gpu=gpu, host=host, force=force, **period
    )
    if wait:
        _wait_until_serving(context, lambda each: each.id == override.gpu)
    ended = [each for each in standing if (each.kind, each.gpu) == ("move", override.gpu)]
    effect = [f"{override.gpu} {'serves on' if wait else 'goes to'} {host}."]
    effect += [f"That ends {text.printable(each.label)}." for each in ended]
    _report(context, override, " ".join(effect))


def cordon(
    context: Context,
    gpu: Gpu,
    until: Until = None,
    lasts: Lasts = None,
    timezone: Zone = None,
    owner: Owner = None,
    reason: Reason = None,
) -> None:
    """Keep a GPU out of loans. It is recalled if it is lent, and goes on serving."""
    period = {"until": until, "lasts": lasts, "timezone": timezone}
    override = _add_override(context, "cordon", owner, reason, gpu=gpu, **period)
    _report(context, override, f"{override.gpu} is not lent.")


def uncordon(context: Context, gpu: Gpu, number: Number = None, owner: Owner = None) -> None:
    """End a GPU's cordons, whoever set them, so that it can be lent again."""
    _end_overrides(context, ["cordon"], owner, gpu=gpu, id=number, all=True)


def list_hosts(context: Context) -> None:
    """Show each host, and what is assumed of one that is out."""
    hosts = context.site().status().hosts
    context.report({"hosts": hosts}, text.hosts(hosts))


def cordon_host(
    context: Context,
    host: Host,
    until: Until = None,
    lasts: Annotated[
        str | None,
        typer.Option("--for", metavar="LENGTH", help="Such as 90m or 3d. [default: 30d]"),
    ] = None,
    timezone: Zone = None,
    owner: Owner = None,
    reason: Reason = None,
) -> None:
    """Take a host out, as for a repair. Its jobs run again elsewhere, and nothing relies on it."""
    period = {"until": until, "lasts": lasts, "timezone": timezone}
    override = _add_override(context, "cordon", owner, reason, host=host, **period)
    hosts = context.site().status().hosts
    effect = [text.printable(each.note or "") for each in hosts if each.name == host]
    context.report(
        {**override.model_dump(mode="json"), "hosts": hosts},
        "\n".join([*effect, text.overrides([override])]),
    )


def uncordon_host(context: Context, host: Host, number: Number = None, owner: Owner = None) -> None:
    """End a host's cordons, whoever set them, so that the site uses it again."""
    _end_overrides(context, ["cordon"], owner, host=host, id=number, all=True)


def _add_override(
    context: Context, kind: Kind, owner: str | None, reason: str | None, **fields: Any
) -> Override:
    try:
        request = OverrideRequest(
            kind=kind, owner=owner_or_login(owner), reason=reason or "no reason given", **fields
        )
    except ValidationError as error:
        problem = error.errors()[0]
        rule = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        raise UsageError(
            f"{problem['loc'][0]} cannot be {problem['input']!r:.60}: {rule}"
        ) from None
    return context.site().add_override(request)


def _end_overrides(context: Context, kinds: list[Kind], owner: str | None, **fields: Any) -> None:
    site = context.site()
    ended = site.end_overrides(
        OverrideEnding.model_construct(kinds=kinds, owner=owner_or_login(owner), **fields)
    )
    status = site.status()
    standing = [override for override in status.overrides if override.kind in kinds]
    lines = [f"Ended:\n{text.overrides(ended)}" if ended else "None was in force."]
    lines += [f"Still standing:\n{text.overrides(standing)}"] if standing else []
    hosts = {"hosts": status.hosts} if "host" in fields else {}
    context.report({"ended": ended, "standing": standing, **hosts}, "\n\n".join(lines))


def _report(context: Context, override: Override, effect: str) -> None:
    context.report(override, f"{effect}\n{text.overrides([override])}")


def _wait_until_serving(context: Context, is_wanted: Callable[[GpuStatus], bool]) -> None:
    site, began_s = context.site(), time.monotonic()

    def absent(status: Status) -> list[GpuStatus]:
        away = {gpu for host in status.hosts if host.cordoned for gpu in host.gpus}
        gpus = [gpu for gpu in status.gpus if is_wanted(gpu) and gpu.use != "serving"]
        return [gpu for gpu in gpus if not (gpu.id in away and gpu.problem)]

    while gpus := absent(status := site.status()):
        overdue = time.monotonic() - began_s > status.recall_deadline_s
        if overdue or all(gpu.use == "quarantined" for gpu in gpus):
            late = f" after {status.recall_deadline_s:g} s" if overdue else ""
            raise GputideError(
                f"the override stands, but these do not serve{late}:\n{text.gpus(gpus)}"
            )
        time.sleep(_POLL_S)
