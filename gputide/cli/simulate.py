"""`simulate`."""

import contextlib
import math
from pathlib import Path
from typing import Annotated, Literal

import typer

from gputide.base.errors import UsageError
from gputide.cli.common import Context, DateOrder, check_chart_format
from gputide.controller.journal.database import open_database
from gputide.controller.journal.measurements import Measurements
from gputide.traces.trace import read_trace

_MOST_PEAK_LOAD = 10

Columns = Annotated[
    str | None,
    typer.Option(metavar="time=A,count=B", help="Name the trace's columns; count= counts rows."),
]
Decimal = Annotated[
    Literal["point", "comma"] | None, typer.Option(help="How to read a count such as 1.234.")
]
Encoding = Annotated[
    str | None, typer.Option(metavar="NAME", help="Of a trace in a code page, such as cp1251.")
]


def simulate(
    context: Context,
    trace: Annotated[
        Path,
        typer.Argument(
            metavar="TRACE", help="A timestamp,count file, a monitoring export or a log."
        ),
    ],
    peak_load: Annotated[
        float, typer.Option(help="The trace's peak, as a share of all GPUs' capacity.")
    ] = 0.9,
    timeline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write gputide's steps as CSV.")
    ] = None,
    chart: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Draw all five: .png, .svg or .pdf.")
    ] = None,
    gpus: Annotated[int | None, typer.Option(min=1, max=64, help="[default: 8]")] = None,
    chassis: Annotated[
        bool | None,
        typer.Option(
            "--chassis/--no-chassis",
            help="Whether lent GPUs move to a training host. [default: as the site, or --chassis]",
        ),
    ] = None,
    hosts: Annotated[
        int | None,
        typer.Option(min=1, max=64, help="With no chassis, how many share the GPUs. [default: 1]"),
    ] = None,
    move_s: Annotated[
        int | None, typer.Option(min=0, max=3600, help="To detach and attach. [default: 22]")
    ] = None,
    start_s: Annotated[
        int | None, typer.Option(min=0, max=3600, help="To start a ranker. [default: 15]")
    ] = None,
    date_order: DateOrder = None,
    decimal: Decimal = None,
    columns: Columns = None,
    encoding: Encoding = None,
) -> None:
    """Replay traffic through five lending policies.

    The site's kind, size, speeds and times are those of the state folder's site, if any.
    """
    if not (math.isfinite(peak_load) and 0 < peak_load <= _MOST_PEAK_LOAD):
        raise UsageError(
            f"--peak-load {peak_load:g} is not above 0 and at most {_MOST_PEAK_LOAD}; 90% is 0.9"
        )
    check_chart_format(chart)
    for output in filter(None, (timeline, chart)):
        if output.resolve() == trace.resolve() or output.is_dir() or not output.parent.is_dir():
            raise UsageError(f"cannot write to {output}; name a new file in a folder that exists")

    from gputide.tools.simulate import comparison as show
    from gputide.tools.simulate.comparison import compare, play_all
    from gputide.tools.simulate.replay import Load
    from gputide.tools.simulate.site import model_site

    measured = _measured(context)
    # Only a simulated site is paced and measures a burst. It has defaults of its own.
    simulated = bool(measured.get("burst_s")) or any(
        k.startswith("sim.") for k in context.configured
    )
    config = context.config.as_simulated() if simulated else context.config
    recorded = read_trace(trace, config.schedule.timezone, date_order, decimal, columns, encoding)
    flags = {"gpus": gpus, "chassis": chassis, "hosts": hosts, "move_s": move_s, "start_s": start_s}
    site = model_site(measured, config, flags)
    load = Load.of(recorded, site, peak_load)
    histories = play_all(load, site, config)
    result = compare(histories, load, site, recorded, config, measured_site=bool(measured))
    if timeline:
        show.write_timeline(timeline, load, site, histories["gputide"])
    if chart:
        show.draw_chart(chart, result, load, histories)
    context.report(result, show.summary(result, load, histories))


def _measured(context: Context) -> dict[str, float]:
    if not context.state.journal.exists():
        return {}
    with contextlib.closing(open_database(context.state.journal)) as database:
        return Measurements(database).facts()
