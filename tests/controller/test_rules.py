"""The five rules, with the real controller and move steps under random load, jobs and faults."""

import contextlib
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from gputide.api.overrides import OverrideEnding
from gputide.base.errors import GputideError
from tests.controller.world import POLICY, QUIET_RPS, World

GPUS = st.sampled_from(["gpu-1", "gpu-2", "gpu-3"])
HOSTS = st.sampled_from(["host-1", "host-2", "host-3"])
SECONDS = st.sampled_from([0.5, 1, 2, 4, 12])


class Site(RuleBasedStateMachine):
    @initialize(head_start_s=st.sampled_from([0, 8, 10, 11, 12, 16]), obeys=st.booleans())
    def open(self, head_start_s, obeys):
        self.folder = tempfile.TemporaryDirectory()
        self.world = world = World(Path(self.folder.name), gpus=3)
        world.start_controller()
        world.run_until(world.all_serve)
        self.jobs, self.overrides, self.obeys = [world.submit(1, at_most=3)], [], obeys
        self.blind_since_s = None
        self.run(head_start_s)

    @rule(rps=st.sampled_from([0, QUIET_RPS, 25, 60, 130]), seconds=SECONDS)
    def load_changes(self, rps, seconds):
        self.world.gateway.rps = rps
        self.run(seconds)

    @rule(size=st.sampled_from([(1, 1), (1, 3), (3, 3)]), exit_code=st.sampled_from([0, 1]))
    def a_job_ends_and_another_comes(self, size, exit_code):
        if lease := self.training_lease():
            lease.exit_code = exit_code
        self.jobs.append(self.world.submit(size[0], at_most=size[1]))
        self.run(2)

    @rule(
        kind=st.sampled_from(["recall", "freeze", "cordon", "move", "shadow"]), gpu=GPUS, host=HOSTS
    )
    def an_operator_overrides(self, kind, gpu, host):
        with contextlib.suppress(GputideError):
            self.overrides.append(self.world.order(kind, gpu=gpu, host=host, lasts="15s"))
        self.run(1)

    @rule(fault=st.sampled_from(["down", "frozen", None, None]), seconds=SECONDS)
    def the_counts_fail_or_return(self, fault, seconds):
        gateway = self.world.gateway
        gateway.down, gateway.frozen = fault == "down", fault == "frozen"
        self.blind_since_s = (self.blind_since_s or self.world.clock()) if fault else None
        self.run(seconds)

    @rule(host=HOSTS, stuck=st.booleans(), down=st.booleans(), seconds=SECONDS)
    def a_host_fails_for_a_while(self, host, stuck, down, seconds):
        agent = self.world.hosts[host]
        agent.hardware.stuck, agent.down = stuck, down
        self.run(seconds)
        agent.hardware.stuck = agent.down = False

    @rule(seconds=SECONDS)
    def the_controller_is_killed(self, seconds):
        self.world.kill_controller()
        self.world.start_controller()
        self.run(seconds)

    def run(self, seconds):
        world = self.world
        for _ in range(int(seconds * 2)):
            lends = len(world.codes("lend"))
            barred = world.controller.overrides.in_force("recall", "freeze", "shadow")
            world.run_for(0.5)
            if lease := self.training_lease():
                lease.obeys = self.obeys
            # Rule 2.
            blind = self.blind_since_s and world.clock() - self.blind_since_s > 7
            if blind or any(override.expires > world.now() for override in barred):
                assert len(world.codes("lend")) == lends
            # Rule 4.
            leased = [
                g for h in world.hosts.values() for each in h.agent.leases() for g in each.gpus
            ]
            assert len(leased) == len(set(leased))
            assert world.chassis.violations == []

    def training_lease(self):
        agent = self.world.hosts["host-3"].agent
        names = [each.name for each in agent.leases() if each.purpose == "training"]
        return agent.lease(names[0]) if names else None

    @invariant()
    def what_was_acknowledged_is_there(self):
        """Rule 5."""
        assert [job.id for job in self.world.jobs.all()] == self.jobs
        standing = self.world.controller.overrides.standing()
        due = [o for o in self.overrides if o.expires > self.world.now() and o.kind != "move"]
        assert all(override in standing for override in due)

    @invariant()
    def no_ranker_is_stopped_while_it_gets_traffic(self):
        """Rule 1, as far as the controller answers for it."""
        assert self.world.stopped_under_traffic == []

    def teardown(self):
        """Rule 3: from wherever the site is, a recall meets its deadline unless rule 4 forbids."""
        if not hasattr(self, "world"):
            return
        world = self.world
        try:
            world.gateway.down = world.gateway.frozen = False
            world.gateway.rps = QUIET_RPS
            world.order("recall")
            world.call(world.overrides.end_overrides, OverrideEnding(kinds=["move", "shadow"]))
            settled = {"serving", "quarantined"}
            world.run_until(lambda: settled >= set(world.uses()), POLICY.recall_deadline_s)
            world.run_until(world.all_serve, within_s=120)
            assert world.chassis.violations == []
        finally:
            world.close()
            self.folder.cleanup()


TestSite = pytest.mark.slow(Site.TestCase)
TestSite.settings = settings(
    max_examples=100,
    stateful_step_count=30,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
