"""Plays one load through five policies, and scores them alike."""

import dataclasses
import math
from dataclasses import dataclass
from datetime import UTC

import numpy as np
from numpy.typing import NDArray

from gputide.config.schema import Config
from gputide.lending.forecast.forecaster import Forecaster
from gputide.lending.forecast.season import Season
from gputide.lending.lender import Lender
from gputide.whatif.policies import Gputide, NightWindow, Reactive
from gputide.whatif.pool import SiteModel
from gputide.whatif.replay import Course, Load, replay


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
    training_gpus: int
    gpus_saved: int


def play_all(load: Load, site: SiteModel, config: Config) -> dict[str, Course]:
    nothing = np.zeros(len(load.rps), np.int64)
    return {
        "never": Course(nothing + site.gpus, nothing, nothing, moves=0),
        "window": replay(load, site, NightWindow(site, config.schedule.zone or UTC)),
        "reactive": replay(load, site, Reactive(site)),
        "gputide": play_gputide(load, site, config),
        "oracle": _oracle(load, site),
    }


def play_gputide(load: Load, site: SiteModel, config: Config) -> Course:
    policy = config.policy
    forecaster = Forecaster(Season(config.schedule.zone or UTC), config.slo)
    lender = Lender(policy, config.slo, forecaster, load.start_s, max_gap_s=math.inf)
    site = dataclasses.replace(site, job_stop_s=min(site.job_stop_s, policy.job_stop_s))
    return replay(load, site, Gputide(site, lender))


def score(course: Course, oracle: Course, load: Load, site: SiteModel) -> Score:
    missed = np.maximum(0, load.rps - site.cpu_rps - course.serving * site.gpu_rps)
    hours, lent, most = load.tick_s / 3600, int(course.lent.sum()), int(oracle.lent.sum())
    return Score(
        slo_attainment=1 - float(missed.sum() / load.rps.sum()),
        gpu_hours_lent=round(lent * hours, 4),
        gpu_hours_useful=round(int(course.working.sum()) * hours, 4),
        share_of_oracle=round(lent / most, 4) if most else None,
        moves=course.moves,
    )


def separate_pools(course: Course, load: Load, site: SiteModel) -> SeparatePools:
    serving = min(site.gpus, int(_needed(load, site).max()))
    training = math.ceil(course.working.mean())
    return SeparatePools(serving, training, serving + training - site.gpus)


def _oracle(load: Load, site: SiteModel) -> Course:
    serving = np.minimum(site.gpus, _needed(load, site))
    lent = site.gpus - serving
    return Course(serving, lent, lent, moves=int(np.abs(np.diff(lent, prepend=0)).sum()))


def _needed(load: Load, site: SiteModel) -> NDArray[np.int64]:
    gpus = np.ceil(((load.rps - site.cpu_rps) / site.gpu_rps).round(9))
    needed: NDArray[np.int64] = np.maximum(0, gpus).astype(np.int64)
    return needed
