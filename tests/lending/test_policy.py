"""The gate, on four GPUs of 40 req/s each and a CPU of 20."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gputide.lending import gate
from gputide.lending.policy import decide
from gputide.lending.settings import PolicySettings
from gputide.lending.snapshot import GpuView, JobView, LoanView, Snapshot
from gputide.lending.traffic import Traffic, Window
from gputide.serving.settings import SloSettings

NOW_S = 1000
SERVING = tuple(GpuView(name, "serving", capacity_rps=40) for name in "abcd")
LENT = tuple(GpuView(name, "training", lent=True) for name in "abcd")


def traffic(*stages):
    """Each stage is seconds, requests a second, and perhaps misses a second. The last ends now."""
    seconds = [(rps, sum(missed)) for length, rps, *missed in stages for _ in range(length)]
    return Traffic(
        tuple(
            Window(at_s, at_s + 1, rps, rps - missed, missed)
            for at_s, (rps, missed) in enumerate(seconds, NOW_S - len(seconds))
        )
    )


def waiting(*stages, gpus=SERVING, wants=(4, 4), age_s=0):
    return Snapshot(gpus, 20, traffic(*stages), NOW_S - age_s, waiting=JobView("job-1", *wants))


def on_loan(*stages, age_s=0):
    return Snapshot(LENT, 20, traffic(*stages), NOW_S - age_s, loan=LoanView("job-1"))


def verdict(snapshot, target=0.99, **policy):
    policy = PolicySettings(**{"calm_s": 30, **policy})
    return decide(snapshot, policy, SloSettings(target=target), NOW_S)


def outcome(snapshot, **policy):
    decision = verdict(snapshot, **policy)
    return decision.action, decision.code, "".join(decision.gpus)


def test_a_lend_at_peak_is_refused_with_the_figures():
    assert verdict(waiting((60, 100))).reason == (
        "no lend to job-1: load reached 100.0 req/s in the last 30 s; "
        "without 4 GPUs, capacity is 20 req/s and the limit 12.0"
    )


def test_a_quiet_night_lends_every_gpu_up_to_the_limit():
    assert outcome(waiting((60, 12))) == ("lend", "calm", "abcd")
    assert outcome(waiting((60, 13))) == ("hold", "load", "")


@pytest.mark.parametrize(
    ("snapshot", "code", "words"),
    [
        (waiting(), "thin", "watched for 0 s of the 30 s"),
        (waiting((29, 10)), "thin", "watched for 29 s"),
        (waiting((99, 1)), "thin", "only 99 requests"),
        (waiting((60, 10), age_s=6), "stale", "6 s old"),
        (waiting((26, 10), (4, 10, 1)), "slo", "4 of the last 300 requests missed"),
    ],
)
def test_missing_thin_stale_or_bad_evidence_is_a_no(snapshot, code, words):
    assert outcome(snapshot) == ("hold", code, "")
    assert words in verdict(snapshot).reason


def test_sparse_traffic_is_judged_over_a_longer_time():
    assert outcome(waiting((100, 1))) == ("lend", "calm", "abcd")


def test_a_long_good_record_does_not_hide_a_fresh_fire():
    decision = verdict(waiting((600, 10), (3, 10, 10)), calm_s=600)
    assert (decision.action, "burning" in decision.reason) == ("hold", True)


def test_a_rush_must_be_over_for_the_whole_calm_time():
    assert outcome(waiting((10, 100), (29, 10))) == ("hold", "load", "")
    assert outcome(waiting((10, 100), (30, 10))) == ("lend", "calm", "abcd")


@pytest.mark.parametrize(
    ("rps", "wants", "lent"),
    [
        (10, (1, 4), "abcd"),
        (10, (1, 2), "ab"),
        (30, (1, 4), "abc"),
        (60, (2, 4), "ab"),
        (61, (2, 4), ""),
    ],
)
def test_a_job_gets_what_serving_can_spare_between_its_min_and_max(rps, wants, lent):
    assert "".join(verdict(waiting((60, rps), wants=wants)).gpus) == lent


@pytest.mark.parametrize("gate_on", [True, False])
def test_min_serving_gpus_are_never_lent(gate_on):
    policy = {"min_serving_gpus": 1, "gate": gate_on}
    assert verdict(waiting((60, 10), wants=(1, 4)), **policy).gpus == tuple("abc")
    assert outcome(waiting((60, 10)), **policy) == ("hold", "too_few", "")


def test_a_quarantined_gpu_is_not_lent_and_does_not_count_as_serving():
    snapshot = waiting((60, 10), gpus=(GpuView("a", "quarantined"), *SERVING[1:]), wants=(1, 4))
    assert outcome(snapshot, min_serving_gpus=1) == ("lend", "calm", "bc")


def test_a_barred_gpu_is_not_lent_but_counts_as_serving():
    gpus = (replace(SERVING[0], barred=True), *SERVING[1:])
    snapshot = waiting((60, 10), gpus=gpus, wants=(1, 4))
    assert outcome(snapshot, min_serving_gpus=1) == ("lend", "calm", "bcd")


def test_nothing_is_lent_while_a_gpu_is_on_its_way_home():
    snapshot = waiting((60, 10), gpus=(GpuView("a", "moving"), *SERVING[1:]), wants=(1, 1))
    assert outcome(snapshot) == ("hold", "moving", "")


def test_with_the_gate_off_load_neither_refuses_nor_recalls():
    assert outcome(waiting((5, 500, 500)), gate=False) == ("lend", "ungated", "abcd")
    assert outcome(on_loan((5, 500, 500), age_s=99), gate=False) == ("hold", "on_loan", "")


@pytest.mark.parametrize(
    ("bearable", "too_much", "code"),
    [
        (on_loan((5, 16)), on_loan((60, 1), (5, 17)), "load"),
        (on_loan((15, 10, 1)), on_loan((15, 10, 2)), "slo"),
        (on_loan((4, 1, 1)), on_loan((5, 1, 1)), "slo"),
        (on_loan((60, 10), age_s=30), on_loan((60, 10), age_s=31), "stale"),
    ],
)
def test_load_burn_and_silence_recall_every_gpu(bearable, too_much, code):
    assert outcome(bearable) == ("hold", "on_loan", "")
    assert outcome(too_much) == ("recall", code, "abcd")


def test_total_failure_recalls_even_under_a_loose_target():
    assert outcome(on_loan((15, 10, 10)), target=0.5) == ("recall", "slo", "abcd")


def test_a_recall_is_not_repeated_while_the_job_stops():
    snapshot = replace(on_loan((5, 500)), loan=LoanView("job-1", recalled=True))
    assert outcome(snapshot) == ("hold", "stopping", "")


def test_gpus_left_by_a_job_go_home_unless_the_next_passes_the_gate():
    assert outcome(replace(on_loan((60, 10)), loan=None)) == ("recall", "done", "abcd")
    assert outcome(waiting((60, 14), gpus=LENT)) == ("recall", "load", "abcd")
    assert outcome(waiting((60, 10), gpus=LENT)) == ("lend", "calm", "abcd")


@settings(max_examples=60, deadline=None, database=None, derandomize=True)
@given(
    capacities=st.lists(st.integers(0, 100), min_size=1, max_size=8),
    rates=st.lists(st.integers(4, 120), min_size=6, max_size=6),
    least=st.integers(1, 3),
    extra=st.integers(0, 7),
    keep=st.integers(0, 2),
)
def test_no_lend_leaves_load_above_the_limit(capacities, rates, least, extra, keep):
    gpus = tuple(GpuView(str(n), "serving", capacity_rps=rps) for n, rps in enumerate(capacities))
    snapshot = waiting(*((5, rps) for rps in rates), gpus=gpus, wants=(least, least + extra))
    lent = verdict(snapshot, min_serving_gpus=keep).gpus

    def is_safe(size):
        limit = gate.LEND_UNDER * (20 + sum(capacities[size:]))
        return max(rates) <= limit and len(gpus) - size >= keep

    assert len(lent) == max(filter(is_safe, range(least, least + extra + 1)), default=0)
