"""Random days, told to `decide` alone, never break the rules that it answers for."""

import math

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from gputide.lending.snapshot import LoanView, Reservation
from tests.lending.situations import CAPACITY, Story, pool

NEXT_STAGE = {("lend", "trial"): "T", ("lend", "calm"): "V", ("lend", "resume"): "L"}


class Days(RuleBasedStateMachine):
    """Keeps its own account of each second, by which it judges the decisions."""

    @initialize(floor=st.integers(0, 2), rps=st.sampled_from([5, 10, 30]))
    def open(self, floor, rps):
        self.floor, self.rps = floor, rps
        self.story = Story(
            "policy.calm_s=10", "policy.trial_s=2", f"policy.min_serving_gpus={floor}"
        )
        self.states, self.wants, self.loan = dict.fromkeys("abcd", "S"), (1, 4), None
        self.kept, self.shadow, self.reservations = "", False, ()
        self.seconds, self.heard_s, self.returning_s = [], 0, 0
        self.play(25, missed_share=0)

    @rule(rps=st.sampled_from([0, 5, 10, 30, 60, 200]))
    def load_changes(self, rps):
        self.rps = rps
        self.play(5, missed_share=0)

    @rule(seconds=st.integers(1, 30), missed_share=st.sampled_from([0, 0, 0, 0.2, 1]))
    def play(self, seconds, missed_share):
        for _ in range(seconds):
            missed = round(self.rps * missed_share)
            silent_s = self.story.now_s - self.heard_s
            self.story.traffic(1, self.rps, missed)
            # A reading covers a short silence before it. After a long one it covers nothing.
            covered = [*self.seconds, *[(0, 0)] * silent_s, (self.rps, missed)]
            self.seconds = covered if silent_s < 5 else []
            self.heard_s = self.story.now_s
            self.decide()

    @rule(seconds=st.sampled_from([3, 6, 31]))
    def gateways_fall_silent(self, seconds):
        self.story.silence(seconds)
        self.decide()

    @rule()
    def a_gateway_restarts(self):
        self.story.counts.run += "+"
        self.story.traffic(1, self.rps)
        self.seconds, self.heard_s = [], self.story.now_s
        self.decide()

    @precondition(lambda self: {"V", "R"} & set(self.states.values()))
    @rule()
    def moves_end(self):
        self.states = {gpu: {"V": "L", "R": "S"}.get(s, s) for gpu, s in self.states.items()}
        self.loan = None if self.loan and self.loan.stopping else self.loan
        self.decide()

    @rule(wants=st.sampled_from([None, (1, 4), (1, 1), (2, 3), (4, 4)]))
    def the_job_ends(self, wants):
        self.wants, self.loan = wants, None
        self.decide()

    @rule(
        kept=st.sampled_from(["", "", "a", "bc"]),
        shadow=st.sampled_from([False, False, True]),
        reserved=st.none() | st.tuples(st.sampled_from([0, 260]), st.sampled_from([50, math.inf])),
    )
    def operators_decide(self, kept, shadow, reserved):
        self.kept, self.shadow = kept, shadow
        now_s = self.story.now_s
        self.reservations = (
            (Reservation("it", now_s + reserved[0], reserved[1]),) if reserved else ()
        )
        self.decide()

    def decide(self):
        view = pool(
            "".join(self.states.values()),
            self.wants,
            self.kept,
            loan=self.loan,
            shadow=self.shadow,
            reservations=self.reservations,
        )
        decision = self.story.decide(view)
        assert decision.reason
        if self.at("R"):
            self.returning_s = self.story.now_s
        if decision.action == "lend":
            self.check_lend(decision)
            self.states |= dict.fromkeys(decision.gpus, NEXT_STAGE[decision.action, decision.code])
            if decision.code != "trial":
                self.loan = self.loan or LoanView(self.story.now_s)
        elif decision.action == "recall":
            assert decision.gpus
            assert set(decision.gpus) <= self.at("TVL")
            self.states |= dict.fromkeys(decision.gpus, "R")
            self.loan = LoanView(0, stopping=True) if self.loan else None
        if decision.action == "recall" and self.at("TVL"):
            self.decide()  # What a recall leaves on hand is dealt with in the next turn.
        else:
            self.check_what_stays_away()

    def check_lend(self, decision):
        """Rule 2: no lend without evidence."""
        assert not self.shadow
        assert self.story.now_s - self.heard_s <= 5
        came_from = {"trial": "S", "calm": "TVL", "resume": "VL"}[decision.code]
        assert set(decision.gpus) <= self.at(came_from) - set(self.kept)
        if decision.code == "calm":
            assert self.story.now_s - self.tried_s >= 2
        if decision.code == "trial":
            self.tried_s = self.story.now_s
            staying = len(self.at("S")) - len(decision.gpus)
            assert staying >= self.floor
            assert len(self.seconds) >= 10
            assert sum(rps for rps, _ in self.seconds[-120:]) >= 100
            answered, missed = map(sum, zip(*self.seconds[-10:], strict=True))
            assert self.mean_rps(10) < self.holds(staying)
            assert missed <= 0.01 * max(answered, 300)  # Thin traffic is judged over longer.

    def check_what_stays_away(self):
        """Rule 3, and so rule 1: nothing puts off a recall that is due."""
        if not (away := self.at("TVL")):
            return
        at_home, now_s = len(self.at("SR")), self.story.now_s
        assert self.wants[0] <= len(away) <= self.wants[1]
        assert not away & set(self.kept)
        assert at_home >= self.floor
        assert now_s - self.heard_s <= 30
        assert all(
            r.rps <= self.holds(at_home) for r in self.reservations if r.starts_s <= now_s + 240
        )
        assert self.mean_rps(5) <= self.holds(at_home)
        failing = [rps and missed >= 0.2 * rps for rps, missed in self.seconds[-25:]]
        assert sum(map(bool, failing)) < 25 or self.story.now_s - self.returning_s < 25

    def mean_rps(self, seconds):
        """Zero where it is not known to the second, as next to a silence."""
        rates = [rps for rps, _ in self.seconds[-seconds - 1 :]]
        return sum(rates[1:]) / seconds if len(rates) > seconds and all(rates) else 0

    def at(self, states):
        return {gpu for gpu, state in self.states.items() if state in states}

    def holds(self, gpus):
        return CAPACITY.holds_rps(40 * gpus, self.story.lender.slo)


TestDays = Days.TestCase
TestDays.settings = settings(
    max_examples=60,
    stateful_step_count=30,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
