"""The five rules and the order of the queue, with 200 random jobs on 64 GPUs in 8 hosts."""

import itertools
import random
from collections import Counter

import pytest

from gputide.controller.journal.events import RecallTimed
from tests.controller.fakes import CPU_RPS, GPU_RPS

GPUS, HOSTS, JOBS = 64, 8, 200
SIZES = [(1, 1)] * 8 + [(2, 2)] * 5 + [(4, 4), (4, 4), (8, 8), (1, 4), (2, 16), (12, 12), (40, 40)]
QUIET_RPS, BUSY_RPS, SURGE_RPS = 80, 640, 2000
DEADLINE_S, TICK_S = 60, 1


class Night:
    """Submits the jobs, plays their work and the shop's load, and breaks things now and then."""

    def __init__(self, world, seed):
        self.world, self.random = world, random.Random(seed)
        self.work_left_s, self.submitted = {}, []
        self.blind_since_s = None
        self.most_at_once = 0
        self.dead_host = None
        # For how long each attempt was kept waiting on a quiet site, by no job ahead of it.
        self.owed_s = Counter()
        self.quiet_since_s = 0
        self.set_load(QUIET_RPS)

    def set_load(self, rps):
        self.rps, self.quiet_since_s = rps, self.world.clock()
        for gateway in self.world.gateways:
            gateway.rps = rps / HOSTS

    def play(self, seconds):
        for _ in range(seconds // TICK_S):
            if len(self.submitted) < JOBS and self.random.random() < 0.25:
                self.submit()
            lends = self.lends()
            self.world.run_for(TICK_S)
            self.work()
            self.check(lends)

    def submit(self):
        least, most = self.random.choice(SIZES)
        job = self.world.submit(least, most, priority=self.random.choice([0, 0, 0, 0, 1]))
        self.submitted.append(job)
        self.work_left_s[job] = self.random.uniform(5, 20 if least > 4 else 120)

    def work(self):
        heads = [lease for lease in self.leases() if lease.job and lease.exit_code is None]
        self.most_at_once = max(self.most_at_once, len(heads))
        for lease in heads:
            lease.obeys = int(lease.name.partition("-")[2]) % 5 != 0
            self.work_left_s[lease.name] -= TICK_S
            if self.work_left_s[lease.name] <= 0:
                lease.exit_code = 0

    def check(self, lends_before):
        world = self.world
        # Rule 1, as far as the controller answers for it.
        assert world.stopped_under_traffic == []
        if self.rps < SURGE_RPS and world.clock() - self.quiet_since_s > DEADLINE_S:
            assert HOSTS * CPU_RPS + GPU_RPS * len(world.gateway.rankers) > self.rps
        # Rule 2.
        if self.blind_since_s and world.clock() - self.blind_since_s > 7:
            assert self.lends() == lends_before
        # Rule 4.
        leased = [gpu for lease in self.leases() for gpu in lease.request.gpus]
        assert len(leased) == len(set(leased))
        if self.dead_host:
            return
        if self.rps == QUIET_RPS and world.clock() - self.quiet_since_s > 2 * DEADLINE_S:
            self.owed_s.update(dict.fromkeys(self.owed_a_start(), TICK_S))

    def owed_a_start(self):
        """The waiting jobs that would fit even if all ahead of them had all that they can use."""
        gpus_ahead = hosts_ahead = 0
        for job in self.world.jobs.unfinished():
            has_a_place = job.min_gpus > GPUS / HOSTS or hosts_ahead < HOSTS
            if job.state == "queued" and has_a_place and gpus_ahead + job.min_gpus <= GPUS:
                yield job.id, job.attempts
            gpus_ahead += job.max_gpus
            hosts_ahead += 1 if job.max_gpus <= GPUS / HOSTS else HOSTS

    def leases(self):
        agents = [host.agent for host in self.world.hosts.values() if not host.down]
        return [agent.lease(each.name) for agent in agents for each in agent.leases()]

    def lends(self):
        return sum(n for (action, _), n in self.world.journal.counts.items() if action == "lend")

    def restart_the_controller(self):
        self.world.kill_controller()
        self.world.start_controller()

    def go_blind(self):
        self.blind_since_s = self.world.clock()
        for gateway in self.world.gateways:
            gateway.frozen = True
        self.play(15)
        for gateway in self.world.gateways:
            gateway.frozen = False
        self.blind_since_s = None

    def kill_a_lease(self):
        self.random.choice(self.leases()).state = "dead"

    def lose_a_host(self):
        """It hangs every call for two minutes, and comes back empty. Jobs start meanwhile."""
        world = self.world
        self.dead_host = next(
            host
            for loan in world.controller.runner.loans.values()
            for host in loan.leases.gpus
            if host != "host-1"
        )
        world.cut_off(self.dead_host, hangs=True)
        self.play(30)
        lends, recalls = self.lends(), len(world.codes("recall"))
        self.play(90)
        assert self.lends() > lends
        assert not {"stale", "frozen"} & set(world.codes("recall")[recalls:])
        assert not any(self.dead_host in job.hosts for job in self.running())
        world.reboot(self.dead_host)
        self.dead_host = None

    def running(self):
        return [job for job in self.world.jobs.unfinished() if job.state == "running"]

    def be_busy(self):
        self.set_load(BUSY_RPS)
        self.play(90)
        self.set_load(QUIET_RPS)

    def surge(self):
        """Rule 3."""
        self.set_load(SURGE_RPS)
        began_s = self.world.clock()
        while len(self.world.gateway.rankers) < SURGE_RPS / GPU_RPS:
            assert self.world.clock() - began_s < DEADLINE_S
            self.play(TICK_S)
        self.set_load(QUIET_RPS)


@pytest.mark.slow
def test_the_five_rules_hold_and_no_job_starves(new_world):
    world = new_world(f"policy.recall_deadline_s={DEADLINE_S}", gpus=GPUS, hosts=HOSTS)
    night = Night(world, seed=1)
    small = night.restart_the_controller, night.kill_a_lease, night.go_blind, night.kill_a_lease
    large = [night.surge], [night.lose_a_host, night.be_busy]
    for trouble in itertools.chain(small, large[0], small, large[1], small):
        night.play(60)
        trouble()
    while world.jobs.unfinished():
        assert world.clock() < 4000
        night.play(10)
    world.run_until(world.all_serve)

    # Rule 5: every job that was acknowledged has outlived three controllers, and has run.
    jobs = world.jobs.all()
    assert [(job.id, job.state) for job in jobs] == [(job, "succeeded") for job in night.submitted]
    assert len(jobs) == JOBS
    timed = [e.event for e in world.journal.entries(10**6) if isinstance(e.event, RecallTimed)]
    assert max(recall.took_s for recall in timed) < DEADLINE_S
    assert max(night.owed_s.values()) < DEADLINE_S
    assert all(len(job.hosts) == 1 for job in jobs if job.max_gpus <= GPUS / HOSTS)
    assert night.most_at_once >= 10


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_under_a_steady_load_jobs_that_never_end_stop_displacing_each_other(new_world, seed):
    world, chance = new_world(gpus=16, hosts=4), random.Random(seed)
    world.order("sale", rps=chance.uniform(150, 450))  # It holds what serving can spare still.
    for _ in range(12):
        least = chance.choice([1, 1, 2, 3, 4, 6])
        world.submit(least, least + chance.choice([0, 0, 3]), priority=chance.choice([0, 0, 1, 2]))
        world.run_for(chance.choice([1, 15]))
    world.run_for(240)
    attempts = [job.attempts for job in world.jobs.all()]
    world.run_for(60)

    assert [job.attempts for job in world.jobs.all()] == attempts
    at_work = sum(job.gpus for job in world.jobs.all())
    assert 0 < at_work == world.uses().count("training")
