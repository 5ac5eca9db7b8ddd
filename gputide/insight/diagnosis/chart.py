"""Draws a diagnosis as bars: runs of different sizes, and each rank's step."""

from collections.abc import Sequence
from pathlib import Path
from textwrap import fill

from gputide.api.diagnosis import Bottleneck, Diagnosis, RunFigures
from gputide.base.wording import processors
from gputide.recording.step_files import OTHER, PHASES

# Okabe and Ito's colours, which the colour-blind can tell apart.
_COLOURS: dict[Bottleneck, str] = {
    "gpu": "#009E73",
    "storage": "#D55E00",
    "cpu": "#E69F00",
    "pcie": "#F0E442",
    "communication": "#0072B2",
    "straggler": "#56B4E9",
    "checkpoint": "#CC79A7",
    "unknown": "#BBBBBB",
}
_LIKE: tuple[Bottleneck, ...] = (
    "storage", "cpu", "pcie", "gpu", "communication", "checkpoint", "unknown",
)  # fmt: skip
_PHASE_COLOURS = {p: _COLOURS[like] for p, like in zip((*PHASES, OTHER), _LIKE, strict=True)}


def heights(sizes: Sequence[RunFigures]) -> tuple[str, list[float | None]]:
    """Throughput where every run has it; else how many GPUs' worth of work was done."""
    if all(each.samples_per_s for each in sizes):
        return "samples/s", [each.samples_per_s for each in sizes]
    busy = [s.gpus * s.gpu_use if s.gpus and s.gpu_use is not None else None for s in sizes]
    return "busy GPUs", busy


def figure_text(height: float | None) -> str:
    return "-" if height is None else f"{height:,.0f}" if height >= 100 else f"{height:.1f}"


def draw_chart(path: Path, found: Diagnosis) -> None:
    from matplotlib.figure import Figure  # It takes a second to load.

    sizes = found.sizes or [found.size()]
    unit, values = heights(sizes)
    figure = Figure(figsize=(12 if found.ranks else 7, 4.8), layout="constrained")
    scaling, *split = figure.subplots(1, 2 if found.ranks else 1, squeeze=False)[0]
    places = range(len(sizes))
    per_gpu = (values[0] or 0) / (sizes[0].gpus or 1) if unit == "samples/s" else 1
    ideal = [per_gpu * (each.gpus or 0) for each in sizes]
    label = "in proportion to the smallest run" if unit == "samples/s" else "GPUs held"
    if sizes[0].gpus != 0:
        scaling.bar(places, ideal, 0.6, fill=False, edgecolor="#777", linestyle="--", label=label)
        scaling.legend(loc="upper left", frameon=False)
    colours = [_COLOURS[each.bottleneck] for each in sizes]
    bars = scaling.bar(places, [each or 0 for each in values], 0.6, color=colours)
    words = [f"{figure_text(v)}\n{s.bottleneck}" for v, s in zip(values, sizes, strict=True)]
    scaling.bar_label(bars, words, padding=3, bbox={"color": "white", "pad": 1})
    names = [f"{'?' if s.gpus is None else processors(s.gpus)}\n{fill(s.name, 18)}" for s in sizes]
    scaling.set_xticks(places, names, parse_math=False)
    scaling.set(ylabel=unit, title="Each run, and its limit")
    scaling.margins(y=0.2)
    for panel in split:
        ranks, left = [f"rank {each.rank}" for each in found.ranks], [0] * len(found.ranks)
        for phase, colour in _PHASE_COLOURS.items():
            widths = [each.percent[phase] for each in found.ranks]
            panel.barh(ranks, widths, left=left, color=colour, label=phase)
            left = [a + b for a, b in zip(left, widths, strict=True)]
        panel.set(xlabel="% of the step", xlim=(0, 100))
        panel.set_title(f"The step of {found.name}", parse_math=False)
        panel.invert_yaxis()
        panel.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    simulated = " (simulated GPUs)" if found.simulated and found.gpus != 0 else ""
    figure.suptitle(f"{found.name}{simulated}\n{found.summary}", parse_math=False)
    figure.savefig(path)
