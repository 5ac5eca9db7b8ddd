"""Who gets which GPUs, and whose are recalled."""

import pytest

from gputide.lending.allocation import allocate
from gputide.lending.snapshot import GpuView, JobView, LoanView, PoolView
from tests.lending.situations import CAPACITY, Story

STATES = {".": "serving", "_": "lent", "?": "trial", "<": "returning", "x": "quarantined"}
EVERYWHERE = frozenset("0123")


def job(name, least, most=None, **fields):
    return JobView(name, least, most or least, **{"ready_on": EVERYWHERE} | fields)


def site(picture, *jobs):
    """A word for each host. A capital letter is a GPU of that job, and `_` one that is on hand.

    GPU "12" is host 1's third.
    """
    gpus = tuple(
        GpuView(
            f"{host}{slot}",
            STATES.get(mark, "lent"),
            40,
            host=str(host),
            job=mark if mark.isupper() else None,
        )
        for host, word in enumerate(picture.split())
        for slot, mark in enumerate(word)
    )
    jobs = (j._replace(loan=j.loan or LoanView(0)) if j.id in picture else j for j in jobs)
    return PoolView(gpus, CAPACITY, tuple(jobs))


def changed(pool, uuid, **fields):
    gpus = (gpu._replace(**fields) if gpu.uuid == uuid else gpu for gpu in pool.gpus)
    return pool._replace(gpus=tuple(gpus))


def grants(pool, spare=None):
    """Each job's GPUs, followed by the jobs that it displaces."""
    return {
        grant.job.id: " ".join([*(g.uuid for g in grant.gpus), *(j.id for j in grant.displaces)])
        for grant in allocate(pool, len(pool.gpus) if spare is None else spare)
    }


class TestPlaces:
    def test_small_jobs_share_a_host_so_that_another_stays_whole(self):
        jobs = job("A", 1), job("B", 1), job("C", 2)
        assert grants(site(".. ..", *jobs)) == {"A": "00", "B": "01", "C": "10 11"}

    def test_a_job_spans_the_fewest_hosts(self):
        pool = site("A... .... AA.. ....", job("A", 3), job("B", 6))
        assert grants(pool) == {"B": "10 11 12 13 22 23"}

    def test_a_job_that_one_host_could_satisfy_waits_for_one(self):
        holders = job("A", 1), job("B", 1)
        assert grants(site("A. B.", *holders, job("C", 2))) == {}
        assert grants(site("A. B.", *holders, job("C", 2, 3))) == {"C": "01 11"}

    def test_a_job_that_may_span_does_not_if_one_host_has_all_that_is_spare(self):
        assert grants(site(".... ....", job("A", 1, 8)), spare=3) == {"A": "00 01 02"}

    def test_gpus_on_hand_go_before_those_that_serve_and_need_no_room(self):
        assert grants(site(".. __", job("A", 2)), spare=0) == {"A": "10 11"}
        assert grants(site(".. ._", job("A", 2))) == {"A": "11 10"}

    def test_no_job_is_placed_where_its_data_cannot_be(self):
        assert grants(site(".. ..", job("A", 2, unfit_hosts=frozenset("0")))) == {"A": "10 11"}
        assert grants(site(".. ..", job("A", 2, ready_on=frozenset("1")))) == {"A": "10 11"}

    def test_a_job_grows_on_its_own_host_and_only_after_waiting_jobs_have_started(self):
        assert grants(site("A... ....", job("A", 1, 4), job("B", 1))) == {"B": "01", "A": "02 03"}
        assert grants(site("A.. x..", job("A", 1, 6)), spare=4) == {"A": "01 02 11"}


class TestTurns:
    def test_a_job_that_does_not_fit_is_overtaken(self):
        assert grants(site(".. ..", job("A", 4), job("B", 1)), spare=3) == {"B": "00"}

    def test_any_number_of_jobs_that_do_not_fit_hide_none_that_does(self):
        large = (job(f"large-{n}", 4) for n in range(100))
        assert grants(site(".. ..", *large, job("B", 1)), spare=3) == {"B": "00"}

    def test_nor_do_jobs_for_which_there_is_room_but_no_host(self):
        pairs = (job(f"pair-{n}", 2, waiting_since_s=n + 1) for n in range(100))
        pool = site("A. B.", job("A", 1), job("B", 1), *pairs, job("C", 1))
        assert grants(pool) == {"C": "01"}

    def test_once_it_would_fit_it_displaces_those_that_overtook_it_and_no_other_does(self):
        pool = site("B. ..", job("A", 4), job("B", 1), job("C", 1))
        assert grants(pool) == {"A": "00 01 10 11 B"}

    def test_no_job_is_displaced_by_one_behind_it(self):
        assert grants(site("A. ..", job("A", 1), job("B", 4))) == {}

    @pytest.mark.parametrize(("priority", "granted"), [(0, {}), (1, {"A": "01 B"})])
    def test_a_recalled_job_displaces_only_a_lower_priority(self, priority, granted):
        recalled = job("A", 1, priority=priority, waiting_since_s=5)
        assert grants(site("BB .", recalled, job("B", 2)), spare=2) == granted

    def test_only_as_many_give_way_as_must_and_on_one_host(self):
        rivals = job("B", 1), job("C", 3), job("D", 2), job("E", 2)
        assert grants(site("BCCC DDEE", job("A", 2), *rivals)) == {"A": "13 12 E"}

    def test_scattered_jobs_give_way_though_serving_can_spare_no_more(self):
        pool = site("B. C.", job("A", 2), job("B", 1), job("C", 1))
        assert grants(pool, spare=2) == {"A": "00 01 B C"}

    def test_one_that_gave_way_does_not_start_again_on_what_must_go_back_to_serving(self):
        assert grants(site("__xx ....", job("A", 4), job("B", 2)), spare=4) == {"A": "10 11 12 13"}


class TestRecalls:
    def recalled(self, picture, *jobs, gpus):
        """What a floor takes back that leaves the site short of that many GPUs."""
        story = Story(f"policy.min_serving_gpus={picture.count('.') + gpus}").traffic(60, 5)
        decision = story.decide(site(picture, *jobs))
        assert (decision.action, decision.code) == ("recall", "floor")
        return " ".join(sorted(decision.gpus))

    def test_a_gpu_that_no_job_has_goes_first(self):
        assert self.recalled("A_", job("A", 1), job("B", 1), gpus=1) == "01"

    def test_the_lower_priority_loses(self):
        assert self.recalled("A BB", job("A", 1, priority=1), job("B", 1, 2), gpus=1) == "10"

    @pytest.mark.parametrize(("gpus", "taken"), [(1, "10"), (2, "10 11"), (3, "00 01 02 03")])
    def test_the_least_work_is_stopped(self, gpus, taken):
        jobs = job("A", 4), job("C", 1), job("B", 1)
        assert self.recalled("AAAA BC", *jobs, gpus=gpus) == taken

    def test_a_job_that_can_shrink_loses_before_one_that_would_strand_gpus(self):
        assert self.recalled("AAAA BBB", job("A", 1, 4), job("B", 3), gpus=1) == "00"

    @pytest.mark.parametrize("loan", [LoanView(0, stopping=True), LoanView(0, running=False)])
    def test_a_job_that_is_not_at_work_loses_first_whatever_its_priority(self, loan):
        jobs = job("A", 1, 2, priority=9, loan=loan), job("B", 1)
        assert self.recalled("AA B", *jobs, gpus=1) == "00"

    def test_a_job_that_a_cordon_stops_anyway_loses_before_another_is_stopped(self):
        pool = changed(site("AAA B", job("A", 3), job("B", 1)), "00", kept="a cordon")
        decision = Story("policy.min_serving_gpus=2").traffic(60, 5).decide(pool)
        assert sorted(decision.gpus) == ["00", "01", "02"]

    def test_no_job_is_stopped_for_a_gpu_that_cannot_get_home(self):
        pool = site("A B", job("A", 1), job("B", 1))
        pool = changed(pool, "10", capacity_rps=0, silent_host="its home")
        assert Story().traffic(120, 30).decide(pool).gpus == ("00",)

    def test_a_job_is_left_on_as_few_hosts_as_can_be(self):
        assert self.recalled("AAA A..", job("A", 1, 6), gpus=1) == "10"


def test_jobs_that_fit_together_share_one_trial():
    decision = Story().traffic(60, 5).decide(site(".. ..", job("A", 1), job("B", 2)))
    assert (decision.code, decision.gpus) == ("trial", ("00", "10", "11"))
    assert decision.reason.startswith("try A with 1 GPU and B with 2 GPUs: ")


def test_a_gpu_on_its_way_home_holds_up_only_a_job_that_needs_it():
    story = Story().traffic(60, 5)
    assert story.decide(site("<. ..", job("A", 2))).gpus == ("10", "11")
    assert story.decide(site("<. ..", job("A", 4))).code == "moving"


def test_a_lent_gpu_whose_home_is_silent_takes_no_room_from_the_others():
    pool = site("A..", job("A", 1), job("B", 2))
    pool = changed(pool, "00", capacity_rps=0, silent_host="its home")
    assert Story().traffic(60, 5).decide(pool).gpus == ("01", "02")


def test_a_hold_says_why_the_next_job_waits_though_another_could_grow():
    story = Story().traffic(60, 5)
    pool = site("A.", job("A", 1, 2, loan=LoanView(story.now_s)), job("B", 2))
    assert "no lend to B: other jobs have" in story.decide(pool).reason


def test_the_count_that_serving_can_spare_holds_whichever_gpus_go():
    *slow, fast = (pool := site("... .", job("A", 1, 4))).gpus
    pool = pool._replace(gpus=(*slow, fast._replace(capacity_rps=400)))
    assert len(Story().traffic(60, 60).decide(pool).gpus) == 2
