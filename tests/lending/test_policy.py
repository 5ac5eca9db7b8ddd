import math

import pytest

from gputide.lending.snapshot import LoanView, Reservation
from tests.lending.situations import CAPACITY, Story, pool

ALL_OR_NONE = pool("SSSS", wants=(4, 4))


def quiet(*settings):
    return Story(*settings).traffic(60, 10)


class TestLending:
    def test_a_lend_at_peak_is_refused_with_the_figures(self):
        assert Story().traffic(60, 100).decide(ALL_OR_NONE).reason == (
            "no lend to job-1: load reached 100.0 req/s in the last 30 s, and with the forecast "
            "and its margin 143.3 must fit; without 4 GPUs, serving holds 15.7"
        )

    @pytest.mark.parametrize(
        ("rps", "wants", "tried"),
        [(10, (1, 4), "abcd"), (10, (1, 2), "ab"), (30, (1, 4), "abc"), (60, (2, 4), "ab")],
    )
    def test_a_job_gets_what_serving_can_spare_between_its_min_and_max(self, rps, wants, tried):
        assert Story().traffic(60, rps).outcome(pool("SSSS", wants)) == ("lend", "trial", tried)

    @pytest.mark.parametrize(
        ("story", "code", "words"),
        [
            (Story(), "thin", "watched for 0 s of the 30 s"),
            (Story().traffic(29, 10), "thin", "watched for 29 s"),
            (Story().traffic(99, 1), "thin", "only 99 requests"),
            (quiet().silence(6), "stale", "6 s old"),
            (quiet().traffic(6, 0), "frozen", "stood still for 6 s"),
            (quiet().traffic(4, 10, missed=1), "slo", "4 of 300 requests"),
            (Story("policy.calm_s=600").traffic(600, 10).traffic(3, 10, 10), "slo", "burning"),
            (Story().traffic(60, 10, missed=9).traffic(40, 10), "burn", "over 6 times its rate"),
        ],
    )
    def test_missing_thin_stale_or_bad_evidence_is_a_no(self, story, code, words):
        assert story.outcome(ALL_OR_NONE) == ("hold", code, "")
        assert words in story.decide(ALL_OR_NONE).reason

    def test_sparse_traffic_is_judged_over_a_longer_time(self):
        assert Story().traffic(100, 1).outcome(ALL_OR_NONE) == ("lend", "trial", "abcd")

    def test_a_rush_must_be_over_for_the_whole_calm_time(self):
        story = Story().traffic(10, 100).traffic(29, 10)
        assert story.outcome(ALL_OR_NONE) == ("hold", "load", "")
        assert story.traffic(11, 10).outcome(ALL_OR_NONE) == ("lend", "trial", "abcd")

    def test_todays_good_latency_is_not_enough_if_the_queue_would_grow(self):
        """The CPU can score 20 req/s, but not within 20 ms of each chance arrival."""
        strict = ALL_OR_NONE._replace(capacity=CAPACITY._replace(burst_s=0))
        assert quiet("slo.threshold_ms=20").outcome(strict) == ("hold", "load", "")
        assert quiet("slo.threshold_ms=2000").outcome(strict)[0] == "lend"

    def test_a_gateway_at_its_own_limit_spares_no_gpu(self):
        limited = pool("SSSS")._replace(capacity=CAPACITY._replace(gateway_rps=12))
        assert quiet().outcome(limited) == ("hold", "load", "")

    @pytest.mark.parametrize("gate", ["true", "false"])
    def test_the_floor_counts_only_rankers_that_take_traffic(self, gate):
        story = quiet("policy.min_serving_gpus=1", f"policy.gate={gate}")
        assert story.decide(pool("SSSS")).gpus == tuple("abc")
        assert story.decide(pool("QSSS")).gpus == tuple("bc")
        assert story.decide(pool("SSSS", barred="a")).gpus == tuple("bcd")
        assert story.outcome(ALL_OR_NONE) == ("hold", "too_few", "")
        *healthy, last = pool("SSSS").gpus
        tripped = pool("SSSS")._replace(gpus=(*healthy, last._replace(capacity_rps=0)))
        assert story.decide(tripped).gpus == tuple("ab")

    def test_nothing_is_lent_while_a_gpu_is_on_its_way_home(self):
        assert quiet().outcome(pool("RSSS")) == ("hold", "moving", "")

    def test_with_the_gate_off_load_neither_refuses_nor_recalls(self):
        story = Story("policy.gate=false").traffic(5, 500, missed=500).silence(99)
        assert story.outcome(ALL_OR_NONE) == ("lend", "ungated", "abcd")
        assert story.outcome(pool("LLLL")) == ("hold", "on_loan", "")

    def test_shadow_mode_says_what_it_would_do(self):
        decision = quiet().decide(pool("SSSS", shadow=True))
        assert (decision.action, decision.code) == ("hold", "shadow")
        assert decision.reason.startswith("would try job-1 with 4 GPUs")


class TestTrials:
    @pytest.fixture
    def story(self):
        story = quiet()
        assert story.outcome(pool("LLSS")) == ("lend", "trial", "cd")
        return story

    def test_one_passes_after_its_time_and_survives_a_chance_miss(self, story):
        assert story.traffic(4, 10).outcome(pool("LLTT")) == ("hold", "on_trial", "")
        assert story.traffic(1, 10, missed=1).outcome(pool("LLTT")) == ("lend", "calm", "cd")

    def test_one_does_not_pass_on_time_alone(self, story):
        assert story.traffic(19, 1).outcome(pool("LLTT")) == ("hold", "on_trial", "")

    def test_misses_undo_it_at_once_and_leave_the_loan_alone(self, story):
        assert story.traffic(1, 10, missed=2).outcome(pool("LLTT")) == (
            "recall",
            "trial_failed",
            "cd",
        )

    def test_a_reset_of_the_counts_undoes_it(self, story):
        story.counts.run = "restarted"
        assert story.traffic(8, 10).outcome(pool("LLTT")) == ("recall", "stale", "cd")

    def test_silence_undoes_it_without_the_grace_that_a_loan_gets(self, story):
        assert story.silence(6).outcome(pool("LLTT")) == ("recall", "stale", "cd")


class TestRecalls:
    def test_rising_load_takes_back_only_what_it_needs(self):
        assert quiet().traffic(20, 14).outcome(pool("LLLL")) == ("recall", "forecast", "a")

    def test_gpus_on_their_way_back_are_not_asked_for_twice(self):
        assert quiet().traffic(20, 14).outcome(pool("RLLL")) == ("hold", "on_loan", "")

    def test_a_job_that_cannot_shrink_gives_all_back(self):
        assert quiet().traffic(20, 14).decide(pool("LLLL", wants=(4, 4))).gpus == tuple("abcd")

    def test_a_gpu_that_has_not_arrived_turns_round_before_the_job_is_disturbed(self):
        assert quiet().traffic(20, 14).decide(pool("LLLV")).gpus == ("d",)

    @pytest.mark.parametrize(
        ("bearable", "too_much", "code"),
        [
            (quiet().traffic(5, 11), quiet().traffic(5, 30), "surge"),
            (quiet().traffic(15, 10, missed=1), quiet().traffic(15, 10, missed=2), "slo"),
            (quiet().traffic(2, 10, queued=50), quiet().traffic(3, 10, queued=6), "queue"),
            (quiet().silence(30), quiet().silence(31), "stale"),
            (quiet().traffic(30, 0), quiet().traffic(31, 0), "frozen"),
        ],
    )
    def test_trouble_of_unknown_size_takes_every_gpu_back(self, bearable, too_much, code):
        assert bearable.outcome(pool("LLLL")) == ("hold", "on_loan", "")
        assert too_much.outcome(pool("LLLL")) == ("recall", code, "abcd")

    def test_total_failure_recalls_even_under_a_loose_target(self):
        story = quiet("slo.target=0.5").traffic(15, 10, missed=10)
        assert story.outcome(pool("LLLL")) == ("recall", "slo", "abcd")

    def test_misses_that_the_load_explains_cost_the_job_no_more_gpus(self):
        story = quiet().traffic(15, 25, missed=8)
        assert story.outcome(pool("LLLL")) == ("recall", "forecast", "a")
        assert story.traffic(2, 25).outcome(pool("SLLL")) == ("hold", "on_loan", "")

    def test_a_job_that_is_stopping_can_still_lose_more(self):
        stopping = pool("RLLL", loan=LoanView(0, stopping=True))
        assert quiet().outcome(stopping) == ("hold", "stopping", "")
        assert quiet().traffic(5, 100).outcome(stopping) == ("recall", "surge", "bcd")

    def test_a_cordon_and_the_floor_take_back_single_gpus(self):
        assert quiet().outcome(pool("LLLL", kept="c")) == ("recall", "kept", "c")
        assert quiet("policy.min_serving_gpus=1").outcome(pool("LLLQ")) == ("recall", "floor", "a")

    def test_a_floor_whose_ranker_takes_no_traffic_is_made_up(self):
        *lent, floor = pool("LLLS").gpus
        tripped = pool("LLLS")._replace(gpus=(*lent, floor._replace(capacity_rps=0)))
        assert quiet("policy.min_serving_gpus=1").outcome(tripped) == ("recall", "floor", "a")

    def test_gpus_left_by_a_job_go_home_unless_the_next_can_use_them(self):
        assert quiet().outcome(pool("LLSS", wants=None, loan=None)) == ("recall", "done", "ab")
        needs_more = pool("LLSS", wants=(3, 4), loan=None)
        assert quiet().outcome(needs_more) == ("lend", "trial", "cd")
        assert Story().traffic(60, 60).outcome(needs_more) == ("recall", "too_few", "ab")
        assert quiet().outcome(pool("LLSS", loan=None)) == ("lend", "resume", "ab")


class TestSteadiness:
    def test_a_loan_grows_only_once_a_restart_is_worth_it(self):
        story = quiet()
        story.lender.measured_restart(50)
        young, old = (pool("LLLS", loan=LoanView(story.now_s - age_s)) for age_s in (149, 150))
        assert "costs 150 GPU-seconds" in story.decide(young).reason
        assert story.outcome(old) == ("lend", "trial", "d")

    def test_each_setback_lengthens_the_cool_down_which_begins_when_the_gpus_are_home(self):
        story = Story("policy.calm_s=60").traffic(60, 10)
        for setbacks in (1, 2):
            assert story.decide(ALL_OR_NONE).code == "trial"
            assert story.traffic(1, 10, missed=2).decide(pool("TTTT")).code == "trial_failed"
            story.traffic(20, 10).decide(pool("RRRR"))
            story.decide(ALL_OR_NONE)
            assert story.traffic(60 * setbacks - 1, 10).decide(ALL_OR_NONE).code == "cooling"
            story.traffic(1, 10)


class TestReservations:
    """The deadline is 240 s, and the calm time 30 s."""

    def outcome(self, states, in_s, rps=math.inf, settings=()):
        story = quiet(*settings)
        reserved = Reservation("ana's plan", story.now_s + in_s, rps)
        return story.outcome(pool(states, reservations=(reserved,)))

    @pytest.mark.parametrize("settings", [(), ["policy.gate=false"]])
    def test_a_freeze_recalls_a_deadline_ahead_and_stops_lends_before_that(self, settings):
        assert self.outcome("LLLL", 241, settings=settings)[:2] == ("hold", "on_loan")
        assert self.outcome("LLLL", 240, settings=settings) == ("recall", "freeze", "abcd")
        assert self.outcome("SSSS", 270, settings=settings) == ("hold", "freeze", "")
        assert self.outcome("SSSS", 271, settings=settings)[0] == "lend"

    def test_a_sale_keeps_only_the_gpus_that_it_needs(self):
        assert self.outcome("LLLL", 240, rps=90) == ("recall", "sale", "ab")
        assert self.outcome("SSSS", -100, rps=90) == ("lend", "trial", "ab")


def test_a_job_whose_gpus_are_on_their_way_blames_no_other_job():
    decision = Story().traffic(200, rps=5).decide(pool("LVSS"))
    assert decision.reason == "job-1 has 2 GPUs; no more: waiting for 1 GPU to arrive"
