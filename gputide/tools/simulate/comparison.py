"""Plays one load through five policies, scores them alike, and shows them as text or a chart."""

import csv
import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gputide.base.wording import count
from gputide.config.schema import Config
from gputide.lending.lender import Lender
from gputide.lending.recall_times import ReturnTime
from gputide.lending.season import Season
from gputide.tools import text
from gputide.tools.simulate.policies import Gputide, NightWindow, Reactive
from gputide.tools.simulate.replay import Load, PoolHistory, replay
from gputide.tools.simulate.site import SiteModel
from gputide.traces.trace import Trace

_BARS = "·▁▂▃▄▅▆▇█"
_COLUMNS = 66
_CHART_POINTS = 4000


@dataclass(frozen=True)
class Score:
    slo_attainment: float
    gpu_hours_lent: float
    # Without the time in which the job stops and starts.
    gpu_hours_useful: float
    share_of_oracle: float | None
    moves: int


@dataclass(frozen=True)
class SeparatePools:
    """What the peak would need, and what would train as much round the clock."""

    serving_gpus: int
    training_gpus: float
    gpus_saved: float


@dataclass(frozen=True)
class Comparison:
    policies: dict[str, Score]
    separate_pools: SeparatePools
    hours: float
    step_s: float
    # In the trace itself, before it is scaled to the peak load.
    requests: float
    peak_load: float
    site: SiteModel
    measured_site: bool
    settings: dict[str, float]
    understood: list[str]
    notes: list[str]
    simulated: bool = True


def compare(
    histories: Mapping[str, PoolHistory],
    load: Load,
    site: SiteModel,
    trace: Trace,
    config: Config,
    *,
    measured_site: bool,
) -> Comparison:
    short = int(_needed(load, site).max()) - site.gpus
    too_high = f"The peak does not fit this pool: it needs {count(short, 'more GPU')}."
    return Comparison(
        policies={name: score(c, histories["oracle"], load, site) for name, c in histories.items()},
        separate_pools=_separate_pools(histories["gputide"], load, site),
        hours=round(trace.duration_s / 3600, 4),
        step_s=trace.step_s,
        requests=round(sum(trace.counts), 3),
        peak_load=round(float(load.rps.max()) / (site.gpus * site.gpu_rps), 6),
        site=site,
        measured_site=measured_site,
        settings={
            "slo.threshold_ms": config.slo.threshold_ms,
            "slo.target": config.slo.target,
            "policy.calm_s": config.policy.calm_s,
            "policy.trial_s": config.policy.trial_s,
        },
        understood=list(trace.understood),
        notes=[too_high, *trace.notes] if short > 0 else list(trace.notes),
    )


def play_all(load: Load, site: SiteModel, config: Config) -> dict[str, PoolHistory]:
    nothing = np.zeros(len(load.rps), np.int64)
    return {
        "never": PoolHistory(nothing + site.gpus, nothing, nothing, moves=0),
        "window": replay(load, site, NightWindow(site, config.schedule.zone or UTC)),
        "reactive": replay(load, site, Reactive(site)),
        "gputide": play_gputide(load, site, config),
        "oracle": _oracle(load, site),
    }


def play_gputide(load: Load, site: SiteModel, config: Config) -> PoolHistory:
    policy = config.policy
    season = Season(config.schedule.zone or UTC)
    return_time = ReturnTime(site.move_s, site.start_s, site.parallel_starts, site.unmoved)
    lender = Lender(policy, config.slo, season, load.start_s, return_time, max_gap_s=math.inf)
    site = dataclasses.replace(site, job_stop_s=min(site.job_stop_s, policy.job_stop_s))
    return replay(load, site, Gputide(site, lender))


def score(history: PoolHistory, oracle: PoolHistory, load: Load, site: SiteModel) -> Score:
    missed = np.maximum(0, load.rps - site.cpu_rps - history.serving * site.gpu_rps)
    hours, lent, most = load.tick_s / 3600, int(history.lent.sum()), int(oracle.lent.sum())
    return Score(
        slo_attainment=1 - float(missed.sum() / load.rps.sum()),
        gpu_hours_lent=round(lent * hours, 4),
        gpu_hours_useful=round(int(history.working.sum()) * hours, 4),
        share_of_oracle=round(lent / most, 4) if most else None,
        moves=history.moves,
    )


def _separate_pools(history: PoolHistory, load: Load, site: SiteModel) -> SeparatePools:
    serving = min(site.gpus, int(_needed(load, site).max()))
    training = round(float(history.working.mean()), 1)
    return SeparatePools(serving, training, round(max(0.0, serving + training - site.gpus), 1))


def _oracle(load: Load, site: SiteModel) -> PoolHistory:
    serving = np.minimum(site.gpus, _needed(load, site))
    lent = site.gpus - serving
    return PoolHistory(serving, lent, lent, moves=int(np.abs(np.diff(lent, prepend=0)).sum()))


def _needed(load: Load, site: SiteModel) -> NDArray[np.int64]:
    gpus = np.ceil(((load.rps - site.cpu_rps) / site.gpu_rps).round(9))
    needed: NDArray[np.int64] = np.maximum(0, gpus).astype(np.int64)
    return needed


def summary(result: Comparison, load: Load, histories: Mapping[str, PoolHistory]) -> str:
    site, pools = result.site, result.separate_pools
    start = f"a ranker starts in {site.start_s:.3g} s"
    times = (
        f"a move takes {site.move_s:.3g} s, and {start}"
        if site.chassis
        else f"no GPU moves, and {start}, {site.parallel_starts} at a time"
    )
    heading = (
        f"Simulated: {result.hours:,.1f} h of traffic in steps of {result.step_s:g} s, "
        f"peaking at {result.peak_load:.0%} of {_hardware(site)}.\n"
        f"The CPU is worth {site.cpu_rps / site.gpu_rps:.2g} GPUs, {times}"
        f"{', as far as this site has measured them' if result.measured_site else ''}.\n"
        f"{', '.join(f'{key}={value:g}' for key, value in result.settings.items())}"
    )
    header = ("POLICY", "SLO", "GPU-HOURS LENT", "OF ORACLE", "USEFUL", "MOVES")
    rows = [
        (
            name,
            f"{score.slo_attainment:.3%}",
            f"{score.gpu_hours_lent:,.1f}",
            "-" if score.share_of_oracle is None else f"{score.share_of_oracle:.1%}",
            f"{score.gpu_hours_useful:,.1f}",
            f"{score.moves:,}",
        )
        for name, score in result.policies.items()
    ]
    bars = [("load", _bars(load.rps / load.rps.max()))]
    bars += [(name, _bars(history.lent / site.gpus)) for name, history in histories.items()]
    saving = (
        f"Separate pools would need {count(pools.serving_gpus, 'GPU')} to serve and "
        f"{pools.training_gpus} to train as much, so sharing saves {pools.gpus_saved}."
    )
    chart = f"The load, and the GPUs that each policy lends:\n{text.table(bars)}"
    parts = ["\n".join(result.understood), heading, text.table([header, *rows]), chart, saving]
    return "\n\n".join([*filter(None, parts), *result.notes])


def _hardware(site: SiteModel) -> str:
    return text.placed(count(site.gpus, "GPU"), site.hosts, site.chassis)


def write_timeline(path: Path, load: Load, site: SiteModel, history: PoolHistory) -> None:
    start, tick = datetime.fromtimestamp(load.start_s, UTC), timedelta(seconds=load.tick_s)
    times = ((start + n * tick).isoformat().replace("+00:00", "Z") for n in range(len(load.rps)))
    shares = (load.rps / (site.gpus * site.gpu_rps)).round(8).tolist()
    with path.open("w", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["time", "load", "serving_gpus", "lent_gpus"])
        table.writerows(
            zip(times, shares, history.serving.tolist(), history.lent.tolist(), strict=True)
        )


def draw_chart(
    path: Path, result: Comparison, load: Load, histories: Mapping[str, PoolHistory]
) -> None:
    from matplotlib.figure import Figure  # It takes a second to load.

    site = result.site
    starts = np.arange(0, len(load.rps), max(1, len(load.rps) // _CHART_POINTS))
    hours = starts * load.tick_s / 3600
    needed = load.rps / site.gpu_rps
    figure = Figure(figsize=(13, 10), layout="constrained")
    panels = figure.subplots(len(histories), sharex=True, sharey=True)
    for panel, (name, history) in zip(panels, histories.items(), strict=True):
        capacity, score = history.serving + site.cpu_rps / site.gpu_rps, result.policies[name]
        top = site.gpus + site.cpu_rps / site.gpu_rps
        lent, serving = history.lent[starts], capacity[starts]
        panel.fill_between(hours, serving, step="post", color="#9ecae1", lw=0, label="serving")
        panel.fill_between(hours, top - lent, top, step="post", color="#fdd0a2", lw=0, label="lent")
        peaks = np.maximum.reduceat(needed, starts)
        panel.step(hours, peaks, where="post", color="#08306b", lw=0.7, label="load")
        short = np.maximum.reduceat(needed - capacity, starts) > 1e-9
        panel.plot(hours[short], peaks[short], "x", color="#cb181d", ms=4, label="requests missed")
        figures = f"SLO {score.slo_attainment:.3%}, {score.gpu_hours_lent:,.1f} GPU-hours lent"
        panel.set_title(f"{name}: {figures}", loc="left")
        panel.set(ylabel="GPUs, and the CPU", xlim=(0, result.hours))
    panels[-1].set_xlabel("Hours")
    figure.suptitle(f"Five lending policies on one trace, with {_hardware(site)} (simulated)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    figure.savefig(path)


def _bars(shares: NDArray[np.float64]) -> str:
    parts = np.array_split(shares, min(_COLUMNS, len(shares)))
    return "".join(_BARS[round(float(part.mean()) * (len(_BARS) - 1))] for part in parts)
