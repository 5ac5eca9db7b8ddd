"""A report as one HTML file, with its charts as SVG. Importing this loads matplotlib."""

import math
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gputide.api.report import LendingReport, Load, RecallFigures, Stint
from gputide.controller.devices.mover import WAITING
from gputide.insight.report import words
from gputide.insight.report.period import DAY_S, HOUR_S
from gputide.insight.report.words import amount, percent, zone_of
from gputide.loadtest.chart import BLUE, GREY, ORANGE, RED, SERVING, TRAINING, svg_of
from gputide.loadtest.page import Html, chart, element, facts, page, table, tiles

_USES = {"serving": SERVING, "moving": ORANGE, "training": TRAINING, "quarantined": RED}
_PHASES = {
    "stop job": (TRAINING, ("stop job",)),
    "free the GPU": (BLUE, ("stop routing", "end lease", "release")),
    WAITING: ("#BBB", (WAITING,)),
    "detach, attach": (ORANGE, ("detach", "attach")),
    "start serving": (SERVING, ("see GPU", "start ranker")),
}
_TICKS_S = (5, 15, 30, 60, 120, 300, 900, 1800, *(HOUR_S * hours for hours in (1, 2, 3, 6, 12)))
_MOST_RECALLS = 20
_ROOMY_ROWS = 16
_LONGEST_NAME = 14


def html(report: LendingReport) -> str:
    return page(words.title(report), _parts(report))


def _parts(report: LendingReport) -> Iterator[Html]:
    def drawn(label: str, draw: Callable[..., str]) -> Html:
        return chart(label, draw(report, phone=False), draw(report, phone=True))

    sections = words.sections(report)
    yield element("p", words.period(report), "note")
    yield from (element("p", note, "warning") for note in report.notes)
    yield tiles(_headlines(report))
    yield facts(words.summary(report))
    yield from _sections(sections.pop("incidents"))
    if report.stints or report.load:
        whose = "The CPU's use" if report.cpu_only else "Each GPU's use"
        heading = "GPUs and load" + (" (simulated)" if report.simulated else "")
        yield element("h2", "Retraining and load" if report.cpu_only else heading)
        yield drawn(f"{whose}, and load against forecast and capacity", _over_time)
        yield element("p", "A gap is a time of which nothing is known.", "note")
    for name, some in sections.items():
        timed = name == "recalls" and _timed_recalls(report)
        yield from _sections(some, [drawn("Recalls by phase", _recall_phases)] if timed else [])


def _sections(sections: Sequence[words.Section], above: Sequence[Html] = ()) -> Iterator[Html]:
    for title, rows, header, note in sections:
        yield element("h2", title)
        yield from above
        yield table(header, rows) if header else facts((row[0], row[1]) for row in rows)
        if note:
            yield element("p", note, "note")


def _headlines(report: LendingReport) -> list[tuple[str, str]]:
    hours, budget, recalls = report.gpu_hours, report.budget, report.recalls
    on_time = f"{sum(bool(recall.on_time) for recall in recalls)} of {len(recalls)}"
    spent = percent(budget.spent) if budget else "unknown", "error budget spent"
    if report.cpu_only:
        ran_s = sum(job.ran_s for job in report.jobs)
        return [(words.duration(ran_s) if ran_s else "none", "retraining on the CPU"), spent]
    return [
        (amount(hours.lent), "GPU-hours lent"),
        (amount(hours.useful), "GPU-hours useful"),
        spent,
        (on_time, "recalls on time") if recalls else ("0", "recalls"),
    ]


def _over_time(report: LendingReport, *, phone: bool) -> str:
    """Draws each GPU's use, above the load."""
    gpus = sorted({stint.gpu for stint in report.stints}, key=lambda name: (len(name), name))
    row = 0.24 if len(gpus) <= _ROOMY_ROWS else 0.16  # inches
    heights = [0.3 + row * len(gpus)] * bool(gpus) + [2.2] * bool(report.load)
    figure = _figure(sum(heights) + 0.45 * len(heights) + 0.3, phone=phone)
    panels = figure.subplots(len(heights), sharex=True, height_ratios=heights, squeeze=False)[:, 0]
    if gpus:
        _timeline(panels[0], gpus, report.stints)
    if report.load:
        _load(panels[-1], report.load)
    panels[-1].set_xticks(*_ticks(report, most=4 if phone else 12))
    panels[-1].set_xlim(report.since.timestamp(), report.until.timestamp())
    return _finish(figure, phone=phone)


def _recall_phases(report: LendingReport, *, phone: bool) -> str:
    recalls = _timed_recalls(report)
    figure = _figure((1.7 if phone else 1.2) + 0.3 * len(recalls), phone=phone)
    panel, rows, left = figure.subplots(), range(len(recalls)), [0.0] * len(recalls)
    drawn = [end_to_end(recall) for recall in recalls]
    for name, (colour, phases) in _PHASES.items():
        widths = [sum(times.get(phase, 0) for phase in phases) for times in drawn]
        if any(widths):
            panel.barh(rows, widths, 0.6, left=left, color=colour, label=name)
        left = [a + b for a, b in zip(left, widths, strict=True)]
    took, deadlines = [r.took_s or 0 for r in recalls], [r.deadline_s or 0 for r in recalls]
    panel.plot(took, rows, "D", color="black", markersize=5, label="all serving")
    panel.plot(deadlines, rows, "|", color=RED, markersize=16, markeredgewidth=2, label="deadline")
    panel.set_yticks(rows, [f"{each.time.astimezone(zone_of(report)):%H:%M}" for each in recalls])
    panel.set(xlabel="Seconds after the recall", ylim=(len(recalls) - 0.5, -0.5))
    panel.set_xlim(0, 1.04 * max(*left, *took, *deadlines))
    return _finish(figure, phone=phone)


def end_to_end(recall: RecallFigures) -> dict[str, float]:
    """A recall's phases, cut to fit its length.

    One GPU waits during another's phase. If both were drawn whole, a timely recall would look late.
    """
    twice_s = max(0, sum(recall.phases_s.values()) - (recall.took_s or 0))
    return recall.phases_s | {WAITING: max(0, recall.phases_s.get(WAITING, 0) - twice_s)}


def _timed_recalls(report: LendingReport) -> list[RecallFigures]:
    return [recall for recall in report.recalls if recall.phases_s][-_MOST_RECALLS:]


def _figure(height: float, *, phone: bool) -> Figure:
    return Figure(figsize=(4 if phone else 10, height), layout="constrained")


def _finish(figure: Figure, *, phone: bool) -> str:
    for panel in figure.axes:
        panel.spines[["top", "right"]].set_visible(False)
        panel.legend(
            loc="lower left",
            bbox_to_anchor=(0, 1),
            ncols=2 if phone else 7,
            frameon=False,
            borderaxespad=0,
            handlelength=1.4,
            columnspacing=1.2,
        )
    return svg_of(figure)


def _timeline(panel: Axes, gpus: Sequence[str], stints: Sequence[Stint]) -> None:
    for use, colour in _USES.items():
        if used := [stint for stint in stints if stint.use == use]:
            rows = [gpus.index(stint.gpu) for stint in used]
            starts, ends = [s.start.timestamp() for s in used], [s.end.timestamp() for s in used]
            panel.hlines(rows, starts, ends, color=colour, linewidth=10, label=use)
    panel.set_yticks(range(len(gpus)), [gpu[-_LONGEST_NAME:] for gpu in gpus], parse_math=False)
    panel.set_ylim(len(gpus) - 0.4, -0.6)


def _load(panel: Axes, load: Load) -> None:
    edges = [*load.times, load.times[-1] + load.step_s]

    def draw(values: Sequence[float | None], label: str, **style: Any) -> None:
        if any(value is not None for value in values):
            gapped = [math.nan if value is None else value for value in values]
            panel.stairs(
                gapped, edges, label=label, baseline=0 if "fill" in style else None, **style
            )

    draw(load.requests_per_s, "load", fill=True, facecolor="#D3D3D3")
    draw(load.capacity_rps, "capacity", color="black", linewidth=1.3)
    draw(load.forecast_rps, "forecast", color=BLUE)
    draw(load.forecast_peak_rps, "with its margin", color=GREY, linestyle=":")
    panel.set_ylabel("Requests/s")
    panel.set_ylim(bottom=0)


def _ticks(report: LendingReport, most: int) -> tuple[list[float], list[str]]:
    """The time axis's ticks and labels, at round times of the shop's clock."""
    zone, seconds = zone_of(report), (report.until - report.since).total_seconds()
    step_s = next(
        (each for each in _TICKS_S if seconds / each <= most),
        DAY_S * math.ceil(seconds / most / DAY_S),
    )
    form = "%H:%M:%S" if step_s < 60 else "%H:%M" if step_s < DAY_S else "%b %d"
    time = report.since.astimezone(zone).replace(hour=0, minute=0, second=0, microsecond=0)
    times = []
    while (time := time + timedelta(seconds=step_s)) <= report.until:
        times += [time] if time >= report.since else []
    return [time.timestamp() for time in times], [time.strftime(form) for time in times]
