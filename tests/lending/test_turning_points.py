"""Each test reads a figure out of the sentence, and tries both sides of it."""

import math
import re

import pytest

from gputide.lending.snapshot import Decision, LoanView, Reservation
from tests.lending.situations import Story, pool


def sentence(story, view, code):
    decision, lender = story.decide(view), story.lender
    assert decision.code == code
    return lender.would_change(decision, lender.snapshot(view, story.now_s), story.now_s)


def figure(story, view, code, pattern):
    return float(re.search(pattern.replace("#", r"([\d.]+)"), sentence(story, view, code))[1])


def flips_after(story, view, seconds, rps=5):
    before = story.decide(view)[:2]
    assert story.traffic(int(seconds) - 1, rps).decide(view)[:2] == before
    return story.traffic(1, rps).decide(view)


@pytest.mark.parametrize("least", [2, 4])
def test_a_lend_passes_just_under_the_stated_load_and_not_just_over(least):
    view = pool("SSSS", wants=(least, 4))
    rps = figure(Story().traffic(60, 150), view, "load", "under # req/s for 30 s")
    assert Story().traffic(60, math.floor(rps)).decide(view).action == "lend"
    assert Story().traffic(60, math.floor(rps) + 1).decide(view).code == "load"


def test_gpus_are_recalled_just_over_the_stated_rate_and_not_just_under():
    story, view = Story().traffic(60, 30), pool("LLLS", wants=(1, 3))
    rps = figure(story, view, "on_loan", "passes # req/s")
    for announced, action in [(rps - 0.1, "hold"), (rps + 0.1, "recall")]:
        sale = Reservation("a sale", story.now_s, announced)
        assert story.decide(view._replace(reservations=(sale,))).action == action
    assert story.traffic(5, math.ceil(rps)).decide(view).action == "recall"


def test_a_loan_says_when_a_freeze_will_end_it():
    story = Story().traffic(60, 5)
    view = pool("LLLL", reservations=(Reservation("ana's freeze", 350),))
    seconds = figure(story, view, "on_loan", "in # s for ana's freeze")
    assert flips_after(story, view, seconds).code == "freeze"


def test_a_freeze_lasts_through_one_that_follows_closely_and_a_small_sale_does_not_count():
    freezes = [Reservation("it", start, ends_s=start + 100) for start in (0, 200, 9000)]
    view = pool("SSSS", reservations=(*freezes, Reservation("small", 0, 10, 5000)))
    assert figure(Story().traffic(60, 5), view, "freeze", "ends, in # s") == 300 - 60
    sale = pool("SSSS", reservations=(Reservation("big", 0, 500, 7260),))
    assert "ends, in 2 h 0 min" in sentence(Story().traffic(60, 5), sale, "sale")


def test_watching_and_cooling_end_when_they_say():
    story, view = Story().traffic(10, 5), pool("SSSS")
    assert flips_after(story, view, figure(story, view, "thin", "for # s more")).code == "trial"

    story.lender.note(recall := Decision("recall", "load", ""), story.now_s)
    told = story.lender.would_change(recall, story.lender.snapshot(view, 0), story.now_s)
    assert "home, and 30 s have passed" in told
    assert flips_after(story, view, figure(story, view, "cooling", "in # s")).code == "trial"


def test_a_loan_grows_when_it_says():
    story, view = Story().traffic(60, 5), pool("LLLS", loan=LoanView(began_s=50))
    seconds = figure(story, view, "on_loan", "worth its cost, in # s")
    assert flips_after(story, view, seconds).code == "trial"


def test_a_trial_passes_and_fails_where_it_says():
    def on_trial():
        story = Story().traffic(60, 5)
        story.decide(pool("SSSS"))
        return story.traffic(2, 5)

    view = pool("TTTT")
    seconds = figure(on_trial(), view, "on_trial", "after # s")
    assert flips_after(on_trial(), view, seconds).code == "calm"
    misses = int(figure(on_trial(), view, "on_trial", "if the next # request"))
    assert on_trial().traffic(1, 5, missed=misses - 1).decide(view).code == "on_trial"
    assert on_trial().traffic(1, 5, missed=misses).decide(view).code == "trial_failed"


def test_a_quiet_trial_waits_only_for_answers():
    story = Story().traffic(60, 5)
    story.decide(pool("SSSS"))
    assert "after 10 more answers;" in sentence(story.traffic(10, 1), pool("TTTT"), "on_trial")


def test_misses_are_outweighed_by_the_stated_number_of_good_answers():
    view = pool("SSSS")
    for short_by, code in [(1, "slo"), (0, "trial")]:
        story = Story().traffic(50, 5).traffic(1, 5, missed=3)
        needed = int(figure(story, view, "slo", "by # more good"))
        story.counts.good += needed - short_by
        assert story.traffic(1, 5).decide(view).code == code


def test_a_burn_ends_under_the_stated_share():
    story, view = Story().traffic(100, 10, missed=10).traffic(40, 10), pool("SSSS")
    share = figure(story, view, "burn", "under #% of the requests of the last 90 s") / 100
    while story.decide(view).code == "burn":
        assert 1 - story.lender.traffic.last(90).attainment >= share
        story.traffic(1, 10)
    assert 1 - story.lender.traffic.last(90).attainment < share


@pytest.mark.parametrize(
    ("view", "code", "words"),
    [
        (pool("SSSS", wants=None), "idle", "being submitted would change this; serving can now"),
        (pool("SSSS", outage="down"), "outage", "Ray's head is up"),
        (pool("SSSS", shadow=True), "shadow", "shadow mode is turned off"),
        (pool("SSRR"), "moving", "on its way (now 2)"),
        (pool("SSSS", wants=(4, 4), kept="a"), "too_few", "4 GPUs can be lent (now 3)"),
        (pool("LLSS", loan=LoanView(0, stopping=True)), "stopping", "at most 30 s"),
        (pool("LLLL", loan=None), "resume", "passes 15.7 req/s"),
    ],
)
def test_the_other_codes_name_their_way_out(view, code, words):
    assert words in sentence(Story().traffic(40, 5), view, code)
