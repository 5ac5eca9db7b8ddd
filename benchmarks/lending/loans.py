"""Loans on a live site: a recall in a surge, leaks, and agreement with `simulate`."""

import asyncio
import contextlib
import time

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.lending.rig import Figures, Rig, on_a_site, say
from gputide.api.overrides import OverrideEnding, OverrideRequest
from gputide.controller.journal.database import open_database
from gputide.controller.journal.measurements import Measurements
from gputide.loadtest.shapes import Stage, constant
from gputide.tools.simulate.comparison import play_all, score
from gputide.tools.simulate.replay import Load
from gputide.tools.simulate.site import model_site
from gputide.traces.trace import Trace

_QUIET_RPS = 8

_CYCLES = 20
_RPS = 6

_GPUS = 4
_STEP_S = 30
# An evening, a night, a morning and another evening, in requests a second.
_RATES = (60, 55, 30, 24, 22, 6, 5, 5, 6, 8, 14, 24, 30, 48, 60, 60, 30, 24, 22, 20)


def surge() -> Figures:
    """With every GPU lent to a job that ignores the recall, traffic jumps tenfold."""
    return on_a_site(8, [], _play_surge)


async def _play_surge(rig: Rig) -> Figures:
    await rig.until_running(await rig.submit_endless_job(obeys=False), _QUIET_RPS)
    await rig.shoppers.play(constant(_QUIET_RPS, 10))
    home_s = await rig.until_all("serving", 10 * _QUIET_RPS)
    await rig.shoppers.play(constant(10 * _QUIET_RPS, 2))

    async with httpx.AsyncClient(trust_env=False) as http:
        metrics = (await http.get(f"{rig.plan.gateway_urls[0]}/metrics")).text
    samples = (s for family in text_string_to_metric_families(metrics) for s in family.samples)
    recall = (await rig.status()).last_recall
    return {
        "missed_by_the_gateways_count": next(
            int(sample.value) for sample in samples if sample.labels.get("outcome") == "missed"
        ),
        "from_jump_to_all_serving_s": round(home_s, 1),
        "deadline_s": rig.plan.config.policy.recall_deadline_s,
        "phases_s": recall and recall.phases_s,
    }


def cycles() -> Figures:
    """Twenty loans and recalls, and what the site's processes hold after each."""
    return on_a_site(2, ["policy.calm_s=5", "policy.trial_s=1"], _play_cycles)


async def _play_cycles(rig: Rig) -> Figures:
    job = await rig.submit_endless_job(obeys=True)
    after_each = []
    for cycle in range(1, _CYCLES + 1):
        await rig.until_running(job, _RPS)
        await asyncio.to_thread(rig.admin.add_override, OverrideRequest(kind="recall"))
        await rig.until_all("serving", _RPS)
        held, _ = await asyncio.gather(_held(), rig.shoppers.play(constant(_RPS, 1)))
        say(f"After cycle {cycle}: {held}")
        after_each.append(held)
        await asyncio.to_thread(rig.admin.end_overrides, OverrideEnding(kinds=["recall"]))
    return {name: [held[name] for held in after_each] for name in after_each[0]}


async def _held() -> dict[str, int]:
    def count() -> dict[str, int]:
        processes = memory = files = threads = 0
        # Keepers adopt orphans, so whatever the site has left behind is among these.
        for process in psutil.Process().children(recursive=True):
            processes += 1
            with contextlib.suppress(psutil.NoSuchProcess):
                memory += process.memory_full_info().pss
                files += process.num_fds()
                threads += process.num_threads()
        return {
            "processes": processes,
            "memory_mb": memory >> 20,
            "files": files,
            "threads": threads,
        }

    return await asyncio.to_thread(count)


def agreement() -> Figures:
    """Plays one short synthetic trace on a live site, and then through `simulate`."""
    return on_a_site(_GPUS, ["policy.calm_s=20"], _play_agreement)


async def _play_agreement(rig: Rig) -> Figures:
    await rig.submit_endless_job(obeys=True)
    stages = [Stage("step", _STEP_S, rps, rps) for rps in _RATES]
    playing = asyncio.create_task(rig.shoppers.play(stages))
    lent_s, looked_s = 0.0, time.monotonic()
    while not playing.done():
        await asyncio.wait([playing], timeout=0.5)
        lent = sum(gpu.use == "training" for gpu in (await rig.status()).gpus)
        lent_s += lent * (time.monotonic() - looked_s)
        looked_s = time.monotonic()

    config = rig.plan.config
    with contextlib.closing(open_database(rig.plan.state.journal)) as database:
        site = model_site(Measurements(database).facts(), config, {})
    trace = Trace(time.time(), _STEP_S, _RATES)
    load = Load.of(trace, site, peak_load=max(_RATES) / (site.gpus * site.gpu_rps))
    histories = play_all(load, site, config)
    simulated = score(histories["gputide"], histories["oracle"], load, site)
    return {
        "live_gpu_hours_lent": round(lent_s / 3600, 4),
        "simulated_gpu_hours_lent": simulated.gpu_hours_lent,
        "difference": round(simulated.gpu_hours_lent / (lent_s / 3600) - 1, 4),
        "simulated_slo_attainment": simulated.slo_attainment,
        "site": vars(site),
    }
