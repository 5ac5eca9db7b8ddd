"""Nights with several loans, or none, played by the real controller and timed from outside."""

import asyncio
from collections import Counter

import pytest

from gputide.controller.journal.database import open_database
from gputide.insight.report import page, words
from gputide.insight.report.reading import read_report
from gputide.insight.report.settings import ReportSettings
from tests.controller.world import QUIET_RPS, World
from tests.insight.report.test_played_night import start

SURGE_RPS = 170
TICK_S = 0.125


@pytest.fixture
def play(tmp_path):
    worlds = []

    def begin(*settings, **options):
        worlds.append(world := World(tmp_path, *settings, **options))
        world.database.close()
        world.database = open_database(world.state.journal)
        world.database.execute("PRAGMA synchronous = OFF")
        start(world)
        return world

    yield begin
    worlds[0].close()


class Stopwatch:
    """Adds up GPU-seconds by looking at the GPUs and the hosts' leases, never at the journal."""

    def __init__(self, world):
        self.away_s, self.training_s, self.worked_s = 0, Counter(), Counter()
        self._task = world.loop.create_task(self._watch(world))

    async def _watch(self, world):
        lent = set()
        while True:
            await asyncio.sleep(TICK_S)
            states = {gpu: mover.state for gpu, mover in world.movers.items()}
            lent |= {gpu for gpu, state in states.items() if state in ("leaving", "lent")}
            lent -= {gpu for gpu, state in states.items() if state == "serving"}
            self.away_s += TICK_S * len(lent)
            self.training_s.update({gpu: TICK_S for gpu in lent if states[gpu] == "lent"})
            for job in world.jobs.unfinished():
                if job.state == "running":
                    leases = world.leases_of(job.id).values()
                    gpus = sum(len(lease.request.gpus) for lease in leases)
                    self.worked_s[job.id] += TICK_S * gpus


def report_of(world):
    settings = ReportSettings.of(world.config, simulated=False)
    return read_report(world.state, settings, world.now(), running=True, since="1d")


def finish(world, job):
    world.run_until_job_runs(job).exit_code = 0
    world.run_until(lambda: world.jobs.get(job).finished)


@pytest.mark.parametrize("site", [{"hosts": 2}, {"move_s": 4}], ids=["fixed", "chassis"])
def test_overlapping_loans_add_up_to_what_a_stopwatch_saw(play, site):
    world = play("policy.recall_deadline_s=120", gpus=4, **site)
    watch = Stopwatch(world)
    first, second, third = world.submit(1, 1), world.submit(1, 1), world.submit(2, 2)
    world.run_until(lambda: world.uses() == ["training"] * 4)
    world.run_until_job_runs(third).obeys = False
    heir = world.submit(1, at_most=1)
    world.run_for(20)
    finish(world, first)
    world.run_until_job_runs(heir)
    world.run_for(10)
    world.gateway.rps = SURGE_RPS
    world.run_until(world.all_serve, within_s=120)
    world.run_for(6)

    report = report_of(world)
    assert world.codes("lend") == ["trial", "calm", "calm", "calm", "resume"]
    assert 3600 * report.gpu_hours.lent == pytest.approx(watch.away_s, abs=0.75)
    by_job = {job.id: 3600 * job.gpu_hours for job in report.jobs}
    assert by_job == pytest.approx(dict(watch.worked_s), abs=0.5)
    assert [job.id for job in report.jobs if job.lost.attempts] == [third]
    assert sorted(job for recall in report.recalls for job in recall.jobs) == [second, third, heir]
    assert report.pools.training.gpus == 4


def test_without_telemetry_a_gpu_trains_until_its_own_recall(play):
    world = play(gpus=4, hosts=2)
    watch = Stopwatch(world)
    slow, quick = world.submit(1, at_most=1), world.submit(1, at_most=1)
    world.run_until_job_runs(slow).obeys = False
    world.run_until_job_runs(quick)
    world.run_for(10)
    world.order("cordon", gpu="gpu-1")
    world.run_for(5)
    world.order("freeze")
    world.run_until(world.all_serve)
    world.run_for(1)
    world.kill_controller()
    for path in world.state.root.glob(f"{world.state.telemetry.name}*"):
        path.unlink()

    report = report_of(world)
    stints = [stint for stint in report.stints if stint.use == "training"]
    training_s = {stint.gpu: (stint.end - stint.start).total_seconds() for stint in stints}
    assert training_s == pytest.approx(dict(watch.training_s), abs=0.25)
    assert [(r.jobs, r.gpu_ids) for r in report.recalls] == [
        ([slow], ["gpu-1"]),
        ([quick], ["gpu-2"]),
    ]
    assert report.recalls[0].took_s > report.recalls[1].took_s + 5


def test_a_job_waits_although_another_has_a_loan(play):
    world = play(gpus=4, hosts=2)
    world.run_until_job_runs(world.submit(3, at_most=3)).transport = "sockets"
    world.run_for(30)
    assert [wait for wait in report_of(world).waits if wait.code == "taken"] == []
    waiting = world.submit(2, at_most=2)
    world.run_for(40)

    report = report_of(world)
    assert report.waits[0].seconds == pytest.approx(40, abs=1)
    assert f"no lend to {waiting}" in report.waits[0].reason
    hosts = dict(words.sections(report)["jobs"][0].rows)["Hosts"]
    assert hosts == "host-1, host-2, over TCP sockets"


def test_a_job_that_outlived_the_controller_counts_although_another_did_not(play):
    world = play(gpus=4, hosts=2)
    kept, lost = world.submit(), world.submit()
    world.run_until_job_runs(kept)
    lease = world.run_until_job_runs(lost)
    world.run_for(20)
    before_s = 3600 * report_of(world).gpu_hours.lent
    world.kill_controller()
    lease.state = "dead"
    world.run_for(600)
    world.start_controller()

    assert [job.state for job in world.jobs.all()] == ["running", "queued"]
    assert 3600 * report_of(world).gpu_hours.lent == pytest.approx(before_s + 4 * 600, abs=4)


def test_a_site_with_no_gpu_reports_its_traffic_and_its_retraining_and_no_lending(play):
    world = play(gpus=0, hosts=1)
    world.run_for(20)
    world.run_until_job_runs(job := world.submit(1, None, command=None))
    world.run_for(40)
    finish(world, job)
    world.kill_controller()
    world.run_for(60)
    start(world)
    world.run_for(12)

    report = report_of(world)
    assert report.cpu_only
    assert report.why_no_loan == report.unknown["pools"] == "the site has no GPU"
    assert report.jobs[0].ran_s == pytest.approx(40, abs=1)
    assert report.jobs[0].diagnosis
    assert report.budget.requests == pytest.approx(QUIET_RPS * world.clock(), rel=0.1)
    assert report.controller_down_s == pytest.approx(60, abs=7)
    assert [stint.use for stint in report.stints][:2] == ["serving", "training"]
    html = page.html(report)
    assert "s on the CPU, in 1 attempt" in html
    assert [word for word in ("GPU-hours", "ecall", "simulated", "0 GPUs") if word in html] == []
