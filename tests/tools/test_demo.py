"""The demo's verdict, and its display on a terminal of 80 columns."""

import asyncio
import io
import itertools
from types import SimpleNamespace as Fake

import pytest
from rich.console import Console
from rich.live import Live

from gputide.config.plan import Pool, PoolGpu
from gputide.tools import demo_view
from gputide.tools.demo import Observer
from gputide.tools.demo_view import DayResult, summary

GOOD_DAY = DayResult(
    **dict.fromkeys(["gpus", "hosts", "lendable_gpus", "max_training_gpus", "gpus_home"], 8),
    **dict.fromkeys(["failed", "degraded", "violations", "cpu_steal"], 0),
    **dict.fromkeys(["lends", "lends_refused", "recalls", "slo_attainment"], 1),
    **dict.fromkeys(["events", "live_events", "requests", "p50_ms", "p99_ms", "duration_s"], 100),
    chassis=True,
    shop="a synthetic shop",
    slo_target=0.99,
    slo_threshold_ms=250,
    sources={"gpu": 100},
    model_before="v1",
    model_after="v2",
    training=None,
    job_reason="trained v2",
)

STATUS = Fake(gpus=[], model_version="v1", decision=Fake(action="hold", reason="no job waits"))
RECENT = Fake(sources={"gpu": 9}, offered_rps=128, p99_ms=20, failed=0)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"failed": 2}, "2 requests failed"),
        ({"lends_refused": 0}, "never refused"),
        ({"max_training_gpus": 7}, "only 7 of 8 GPUs trained"),
        ({"model_after": "v1"}, "no new model"),
        ({"recalls": 0}, "no GPU was recalled"),
        ({"gpus_home": 7}, "only 7 of 8 GPUs came home"),
        ({"violations": 2}, "2 violations"),
        ({"violations": 1, "chassis": False}, "1 fixed GPU changed host"),
    ],
)
def test_a_day_fails_if_any_part_of_it_did_not_happen(change, words):
    day = GOOD_DAY.model_copy(update=change)
    assert (GOOD_DAY.passed, day.passed) == (True, False)
    assert words in summary(day)


def test_a_missed_slo_is_said_plainly_but_fails_nothing():
    day = GOOD_DAY.model_copy(update={"slo_attainment": 0.9})
    assert day.passed
    assert "The SLO was missed" in summary(day)
    assert "missed" not in summary(GOOD_DAY)


@pytest.fixture
def live():
    return Live(console=Console(file=io.StringIO(), width=80), auto_refresh=False)


def test_a_long_line_goes_on_under_its_text(live):
    demo_view.LiveView(live).say("word " * 30)
    first, second, *_ = live.console.file.getvalue().splitlines()
    assert first.startswith("00:00  word")
    assert second.startswith("       word")


def test_the_panel_has_the_console_labelled_bars_and_one_line_of_the_job(live, monkeypatch):
    monkeypatch.setattr(demo_view, "time", Fake(monotonic=itertools.count(0, 10).__next__))
    output = "\x1b[32mstep 7\x1b[0m [of] " + "9 " * 100
    frame = demo_view.Frame("night", RECENT, STATUS, [], {}, output, "http://x/")
    demo_view.LiveView(live).show(frame)
    live.console.print(live.renderable)
    rows = [" ".join(row.strip("│").split()) for row in live.console.file.getvalue().splitlines()]
    assert "Per 5 s █ 0 to 128 req/s" in rows
    assert "Console http://x/" in rows
    [job] = [row for row in rows if "9 9" in row]
    assert job.startswith("Job step 7 [of] 9")


def test_the_job_s_last_line_is_kept_while_it_runs():
    job = Fake(id="job-1", state="running", gpus=0)
    admin = Fake(
        status=lambda: STATUS,
        history=lambda *_: [],
        job=lambda _: job,
        log=lambda _, offset: b"step 1\nstep 2\n\n"[offset:],
    )
    observer = Observer(admin, None, Pool(gpus=(), training_host=None))
    observer.job = job
    for _ in range(2):
        asyncio.run(observer.look())
        assert observer.job_line == "step 2"
    job.state = "succeeded"
    assert observer.job_line == ""


def test_with_no_chassis_only_the_job_s_gpus_count_as_training_and_none_may_change_host():
    pool = Pool(
        gpus=[PoolGpu(id=name, uuid=name, home="host-1") for name in "abc"], training_host=None
    )
    gpus = [
        Fake(id="a", host="host-1", use="training", job="job-1"),
        Fake(id="b", host="host-1", use="serving", job=None),
        Fake(id="c", host="host-2", use="training", job="job-1"),
    ]
    job = Fake(id="job-1", state="running", gpus=3)
    admin = Fake(
        status=lambda: Fake(gpus=gpus), history=lambda *_: [], job=lambda _: job, log=lambda *_: b""
    )
    observer = Observer(admin, None, pool)
    observer.job = job
    asyncio.run(observer.look())
    assert (observer.max_training_gpus, observer.strays) == (1, {"c"})


def test_the_summary_breaks_between_words(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    reason = "trained v2, " + "NDCG@10 0.1234 against 0.1111, " * 4
    shown = demo_view.summary(GOOD_DAY.model_copy(update={"job_reason": reason}))
    assert max(map(len, shown.splitlines())) <= 80
    assert shown.count("0.1234") == shown.count("0.1111,") == 4
