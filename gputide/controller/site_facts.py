"""This site's size, capacities and times, under the names by which `simulate` models a site."""

from collections.abc import Sequence
from statistics import median

from gputide.api.status import RecallTimes
from gputide.config.plan import Pool
from gputide.controller.devices.recalls import as_measured
from gputide.controller.devices.steps import Step
from gputide.controller.journal.measurements import STOP_JOB
from gputide.controller.routing import Routing

_PHASES = {
    "start_s": (Step.ADMIT, Step.START_RANKER),
    "job_stop_s": (STOP_JOB,),
}


def site_facts(
    pool: Pool,
    routing: Routing,
    recalls: Sequence[RecallTimes],
    parallel_starts: int,
    job_start_s: float | None,
) -> dict[str, float]:
    """Only what has been measured, and nothing until a ranker has served."""
    gpus, capacity = pool.gpus, routing.capacity()
    rates = [rps for gpu in gpus if (rps := routing.expected_rps(gpu.uuid))]
    if not rates:
        return {}
    measured = map(as_measured, recalls)
    moves_s = [each.s_per_move for each in measured if each.s_per_move is not None]
    return {
        "gpus": len(gpus),
        "chassis": pool.training_host is not None,
        "hosts": len({gpu.home for gpu in gpus}),
        "gpu_rps": median(rates),
        "cpu_rps": capacity.cpu_rps,
        "lone_s": capacity.lone_s,
        "burst_s": capacity.burst_s,
        "parallel_starts": parallel_starts,
        **({"job_start_s": job_start_s} if job_start_s else {}),
        **_times(recalls),
        **({"move_s": median(moves_s)} if moves_s else {}),
    }


def _times(recalls: Sequence[RecallTimes]) -> dict[str, float]:
    times = {}
    for name, phases in _PHASES.items():
        whole = [recall.phases_s for recall in recalls if recall.phases_s.keys() >= {*phases}]
        if whole:
            times[name] = median(sum(each[phase] for phase in phases) for each in whole)
    return times
