"""`status`, `history`, `report` and `gpus telemetry`, and how the last two read on a terminal."""

import os
import shutil
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from gputide.api.client import AdminClient
from gputide.api.report import LendingReport
from gputide.api.status import Telemetry
from gputide.base.errors import UsageError
from gputide.cli.common import Context
from gputide.controller.journal.entries import utc_now
from gputide.fabric.telemetry.readings import GpuReading, HostReading, PortReading
from gputide.insight.report import words
from gputide.tools import text
from gputide.tools.text import printable

_WIDEST = 120
_NARROWEST = 60
# A longer cell goes on a line of its own, below its row.
_LONGEST_COLUMN = 26

_SIMULATED = (
    "The GPUs and any switch are simulated. Use, memory and traffic are those of the processes\n"
    "that work on the CPU in their place; power and temperature come from a model of an A100."
)


def status(context: Context) -> None:
    """Show where each GPU is, and why."""
    found = context.site().status()
    context.report(found, text.status(found))


def telemetry(context: Context) -> None:
    """Show what each GPU, switch port and host last reported."""
    found = context.site().telemetry()
    context.report(found, telemetry_tables(found))


def history(
    context: Context,
    limit: Annotated[int, typer.Option(min=1, max=10**9, help="The newest this many.")] = 1000,
) -> None:
    """Show the audit trail: decisions with their reasons, moves and jobs."""
    entries = context.site_or_folder().history(limit)
    context.report({"entries": entries}, text.history(entries))


def report(
    context: Context,
    since: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Such as 2026-11-27, 18:00, or 12h for that long ago."),
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="[default: now]")] = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write it as a page, with charts.")
    ] = None,
) -> None:
    """Show what the last night's lending gave, and what it cost.

    With schedule.nightly, that is the 12 hours before and after the last run fell due.
    Without it, it is the last 24 hours on record. The site need not be running.
    """
    if html and not _can_write(html):
        raise UsageError(f"cannot write to {html}; name a new file in a folder that exists")
    found = _read_report(context, since, until)
    if html:
        from gputide.insight.report import page  # which loads matplotlib

        html.write_text(page.html(found), "utf-8")
    context.report(found, _report_text(found))
    if html:
        context.say(f"Wrote {html}")


def _can_write(path: Path) -> bool:
    place = path if path.exists() else path.parent
    return path.parent.is_dir() and not path.is_dir() and os.access(place, os.W_OK)


def _read_report(context: Context, since: str | None, until: str | None) -> LendingReport:
    from gputide.insight.report.reading import read_report
    from gputide.insight.report.settings import stored_settings

    site = context.site_or_folder()
    if isinstance(site, AdminClient):
        return site.report(since, until)
    profile = stored_settings(context.state, context.config, context.configured)
    return read_report(context.state, profile, utc_now(), running=False, since=since, until=until)


def _report_text(report: LendingReport) -> str:
    width = max(_NARROWEST, min(_WIDEST, shutil.get_terminal_size((100, 0)).columns))
    head = [words.title(report), words.period(report), *report.notes]
    blocks = [[_wrap("", line, width) for line in head], _rows(words.summary(report), width, "")]
    for title, rows, header, note in (s for some in words.sections(report).values() for s in some):
        table = _rows([header, *rows] if header else rows, width, "  ", bool(header))
        blocks.append([printable(title), *table, *([_wrap("  ", note, width)] if note else [])])
    return "\n\n".join("\n".join(block) for block in blocks)


def _rows(
    rows: Sequence[Sequence[str]], width: int, indent: str, headed: bool = False
) -> list[str]:
    """Short columns line up. The rest of a row is wrapped in the space that they leave."""
    sizes = [max(len(printable(cell)) for cell in column) for column in zip(*rows, strict=True)]
    short = next((i for i, size in enumerate(sizes) if size > _LONGEST_COLUMN), len(sizes) - 1)
    lines = []
    for number, row in enumerate(rows):
        cells = [cell.upper() for cell in row] if headed and not number else row
        rest = [", ".join(cells[short:])] if headed and not number else cells[short:]
        start = indent + "".join(
            map(str.ljust, map(printable, cells[:short]), (n + 2 for n in sizes))
        )
        for cell in filter(None, rest):
            lines.append(_wrap(start, cell, width))
            start = " " * len(start)
    return lines


def _wrap(start: str, text: str, width: int) -> str:
    return textwrap.fill(
        printable(text),
        max(width, len(start) + _LONGEST_COLUMN),
        initial_indent=start,
        subsequent_indent=" " * len(start),
        break_on_hyphens=False,
        break_long_words=False,
    )


def telemetry_tables(found: Telemetry) -> str:
    gpus = [(gpu.id, *_gpu(gpu.telemetry or GpuReading(gpu.uuid))) for gpu in found.gpus]
    hosts = [(h.name, *_host(h.telemetry or HostReading()), h.problem or "") for h in found.hosts]
    names = {gpu.uuid: gpu.id for gpu in found.gpus}
    ports = [(p.id, p.host or names.get(p.gpu or "", "-"), *_port(p)) for p in found.ports]
    label = "SIMULATED " * found.simulated
    sections = [
        (f"{label}GPU", "USE MEMORY POWER TEMPERATURE IN OUT LINK REPLAYS", gpus),
        (f"{label}PORT", "TO LINK IN OUT ERRORS", ports),
        ("HOST", "CPU MEMORY READ WRITTEN PROBLEM", hosts),
    ]
    shown = [text.table([[first, *rest.split()], *rows]) for first, rest, rows in sections if rows]
    return "\n\n".join([*shown, *[_SIMULATED] * bool(found.simulated and gpus)])


def _gpu(gpu: GpuReading) -> tuple[str, ...]:
    return (
        "lost" if gpu.lost else _shown(gpu.utilization, "{:.0%}"),
        _gigabytes(gpu.memory_used_bytes),
        _shown(gpu.power_w, "{:.0f} W"),
        _shown(gpu.temperature_c, "{:.0f} C"),
        _rate(gpu.pcie_rx_bytes_per_s),
        _rate(gpu.pcie_tx_bytes_per_s),
        _link(gpu),
        _shown(gpu.replays),
    )


def _link(gpu: GpuReading) -> str:
    is_narrow = 0 < (gpu.link_width or 0) < (gpu.max_link_width or 0)
    return _shown(gpu.link_width, "x{}") + f" of x{gpu.max_link_width}" * is_narrow


def _port(port: PortReading) -> tuple[str, ...]:
    link = "down" if port.link_up is False else _shown(port.width, "x{}")
    return link, _rate(port.rx_bytes_per_s), _rate(port.tx_bytes_per_s), _shown(port.errors)


def _host(host: HostReading) -> tuple[str, ...]:
    read = sum(disk.read_bytes_per_s or 0 for disk in host.disks) if host.disks else None
    written = sum(disk.write_bytes_per_s or 0 for disk in host.disks) if host.disks else None
    return (
        _shown(host.cpu, "{:.0%}"),
        _gigabytes(host.memory_used_bytes),
        _rate(read),
        _rate(written),
    )


def _rate(bytes_per_s: float | None) -> str:
    if bytes_per_s and bytes_per_s < 1e6:
        return f"{bytes_per_s / 1e3:.1f} kB/s"
    return "-" if bytes_per_s is None else f"{bytes_per_s / 1e6:,.1f} MB/s"


def _gigabytes(size: int | None) -> str:
    return "-" if size is None else f"{size / 1e9:.1f} GB"


def _shown(value: float | None, form: str = "{}") -> str:
    return "-" if value is None else form.format(value)
