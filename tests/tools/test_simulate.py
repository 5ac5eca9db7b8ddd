import csv
import json
import math
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from gputide.config.loading import config_of
from gputide.config.schema import Config
from gputide.config.state import StateFolder
from gputide.controller.journal.database import open_database
from gputide.controller.journal.measurements import Measurements
from gputide.lending.lender import Lender
from gputide.lending.recall_times import ReturnTime
from gputide.lending.season import Season
from gputide.tools.simulate.comparison import play_all
from gputide.tools.simulate.policies import Gputide
from gputide.tools.simulate.replay import Load, ModelPool, replay
from gputide.tools.simulate.site import SiteModel, model_site
from gputide.traces.trace import Trace, read_trace

START = datetime(2026, 3, 16, tzinfo=UTC)
# Synthetic, by the hour: a shop that opens sharply at eight.
DAY = [100 if 8 <= hour < 20 else 5 for hour in range(24)]


def write_trace(path, counts, step_s=3600):
    times = (START + timedelta(seconds=step_s * n) for n in range(len(counts)))
    rows = (f"{time:%Y-%m-%dT%H:%M:%S},{n}\n" for time, n in zip(times, counts, strict=True))
    path.write_text("timestamp,count\n" + "".join(rows))
    return path


def test_two_days_give_five_scores_a_chart_and_a_timeline_that_agrees(gputide, tmp_path):
    trace, timeline, chart = (tmp_path / name for name in ("in.csv", "out.csv", "out.svg"))
    write_trace(trace, DAY * 2)
    run = gputide("simulate", trace, "--json", "--timeline", timeline, "--chart", chart)
    policies = json.loads(run.stdout)["policies"]
    assert list(policies) == ["never", "window", "reactive", "gputide", "oracle"]
    assert policies["oracle"]["gpu_hours_lent"] == 2 * (12 * 8 + 12 * 1)
    assert policies["gputide"]["slo_attainment"] > policies["reactive"]["slo_attainment"]
    assert "<svg" in chart.read_text()

    rows = list(csv.DictReader(timeline.open()))
    load, serving, lent = (np.array([float(r[c]) for r in rows]) for c in list(rows[0])[1:])
    assert (rows[1]["time"], len(rows), load.max()) == ("2026-03-16T00:00:10Z", 48 * 360, 0.9)
    assert lent.sum() / 360 == pytest.approx(policies["gputide"]["gpu_hours_lent"], abs=1e-3)
    missed = np.maximum(0, load - (serving + 0.5) / 8)
    assert 1 - missed.sum() / load.sum() == pytest.approx(policies["gputide"]["slo_attainment"])
    assert (serving + lent).min() < 8  # A GPU that moves is neither.
    assert missed[: 24 * 360].any()  # The first morning is a surprise,
    assert not missed[24 * 360 :].any()  # and the second is not.


@pytest.mark.parametrize("step_s", [2, 60, 900])
def test_only_the_oracle_sees_the_future(step_s):
    """Whatever follows, even the trace's end, nothing before it or in its first tick changes."""
    steps, site = 3 * 3600 // step_s, SiteModel()
    past = [100] + [20 + 15 * math.sin(7 * n / steps) for n in range(steps - 1)]
    loads = [
        Load.of(Trace(START.timestamp(), step_s, past + future), site, 0.9)
        for future in ([1] * 3, [100] * (steps // 3))
    ]
    calm, stormy = (play_all(load, site, Config()) for load in loads)
    until = steps * loads[0].step_ticks + 1

    def same(name):
        pairs = ((calm[name].serving, stormy[name].serving), (calm[name].lent, stormy[name].lent))
        return all((one[:until] == other[:until]).all() for one, other in pairs)

    assert calm["gputide"].lent[:until].any()
    assert [name for name in calm if not same(name)] == ["oracle"]


def test_flags_win_over_settings_and_those_over_what_the_site_measured(
    gputide, tmp_path, state_dir
):
    state_dir.mkdir()
    facts = {"gpus": 2, "gpu_rps": 500, "move_s": 9, "start_s": 30}
    Measurements(open_database(StateFolder(state_dir).journal)).record_facts(facts)
    trace = write_trace(tmp_path / "in.csv", [5, 9], step_s=60)
    run = gputide("simulate", trace, "--json", "--set=sim.move_s=4", "--gpus=3")
    assert json.loads(run.stdout)["site"].items() >= (facts | {"gpus": 3, "move_s": 4}).items()
    assert "sharing saves" in gputide("simulate", trace).stdout


FIXED = {"chassis": 0, "gpus": 6, "hosts": 3, "parallel_starts": 2, "move_s": 9}
NONE = {"chassis.driver": "none"}
TWO_HOSTS = [
    {"name": "a", "gpus": {"a1": "", "a2": "", "a3": ""}},
    {"name": "b", "gpus": {"b": ""}},
]


@pytest.mark.parametrize(
    ("measured", "settings", "flags", "chassis_gpus_hosts_starts_move"),
    [
        ({}, {}, {}, (True, 8, 8, 8, 22)),
        ({"gpus": 3, "move_s": 9, "parallel_starts": 2}, {}, {}, (True, 3, 3, 2, 9)),
        ({}, NONE, {}, (False, 8, 1, 2, 0)),
        ({}, NONE | {"site.hosts": TWO_HOSTS}, {}, (False, 4, 2, 4, 0)),
        ({}, NONE | {"sim.move_s": 5}, {}, (False, 8, 1, 2, 0)),
        ({}, {"sim.hosts": 2}, {}, (False, 8, 2, 4, 0)),
        ({}, {}, {"hosts": 5}, (False, 8, 5, 8, 0)),
        ({"hosts": 8, "move_s": 9, "parallel_starts": 8}, {}, {"chassis": 0}, (False, 8, 1, 2, 0)),
        (FIXED, {}, {}, (False, 6, 3, 2, 0)),
        (FIXED, {}, {"gpus": 2}, (False, 2, 2, 2, 0)),
        (FIXED, {}, {"hosts": 2}, (False, 6, 2, 4, 0)),
        (FIXED, {"chassis.driver": "h3"}, {}, (True, 6, 6, 8, 22)),
        (FIXED, NONE, {"move_s": 30}, (True, 6, 6, 8, 30)),
    ],
)
def test_the_kind_of_site_comes_from_flags_or_settings_or_the_site(
    measured, settings, flags, chassis_gpus_hosts_starts_move
):
    site = model_site(measured, config_of(settings), flags)
    found = (site.chassis, site.gpus, site.hosts, site.parallel_starts, site.move_s)
    assert found == chassis_gpus_hosts_starts_move


@pytest.mark.parametrize(
    ("measured", "flags", "gpus", "home_s"),
    [
        ({}, {}, range(8), 7 * 22 + 15),
        ({}, {"hosts": 1}, range(8), 4 * 15),
        ({}, {"hosts": 2}, range(8), 2 * 15),
        ({}, {"hosts": 2}, range(4), 2 * 15),
        ({}, {"hosts": 2}, range(2, 6), 15),
        (FIXED, {}, range(6), 3 * 15),
    ],
)
def test_fixed_gpus_wait_only_for_their_own_host_s_starts(measured, flags, gpus, home_s):
    pool = ModelPool(model_site(measured, Config(), flags))
    pool.lend(gpus, now_s=0)
    pool.advance(1000)
    assert pool.recall(gpus, now_s=1000, job_stopped_s=1000) == 1000 + home_s


def test_fixed_gpus_miss_less_of_a_surprise_and_the_output_names_each_site(gputide, tmp_path):
    trace = write_trace(tmp_path / "in.csv", [5, 5, 100])
    chassis, fixed = (
        json.loads(gputide("simulate", trace, "--json", flag).stdout)["policies"]["gputide"]
        for flag in ("--chassis", "--hosts=2")
    )
    assert chassis["slo_attainment"] < fixed["slo_attainment"] < 1
    assert "8 GPUs in a chassis" in gputide("simulate", trace).stdout
    assert "8 GPUs fixed in 1 host" in gputide("simulate", trace, "--no-chassis").stdout


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffZeit;Anfragen\r\n16.03.2026 00:03;4\r\n16.03.2026 00:00;1\r\n16.03.2026 00:01;2\r\n",
        "count,host,timestamp\n1,a,1773619200\n1,a,1773619260\n1,b,1773619260\n4,a,1773619380\n",
        "2026-03-16 01:00+01:00\t1.0\n2026-03-16 01:01+01:00\t2\n2026-03-16 01:03+01:00\t4\n",
    ],
)
def test_a_trace_reads_the_same_however_it_was_saved(tmp_path, content):
    (tmp_path / "in.csv").write_text(content)
    trace = read_trace(tmp_path / "in.csv")
    assert (trace.start_s, trace.step_s, trace.counts) == (START.timestamp(), 60, [1, 2, 0, 4])


@pytest.mark.parametrize(
    ("counts", "flags", "cause"),
    [
        ([5], [], "fewer than two times"),
        ([0, 0], [], "every count"),
        ([5, -3], [], "'-3'"),
        ([5, "12x"], [], "'12x'"),
        ([5, 9], ["--peak-load=90"], "90% is 0.9"),
        ([5, 9], ["--hosts=2", "--move-s=5"], "--move-s is for a chassis, and --hosts for"),
        ([5, 9], ["--hosts=9"], "9 hosts cannot share 8 GPUs"),
        ([5, 9], ["--chart=out.gif"], ".png"),
        ([5, 9], ["--timeline=in.csv"], "name a new file"),
    ],
)
def test_bad_input_is_refused_with_its_cause(gputide, tmp_path, monkeypatch, counts, flags, cause):
    monkeypatch.chdir(tmp_path)
    run = gputide("simulate", write_trace(tmp_path / "in.csv", counts), *flags)
    assert (run.exit_code, cause in run.stderr) == (2, True)


def test_recalling_the_training_host_s_own_gpu_does_not_make_moves_seem_free():
    site, config = SiteModel(), Config()
    lender = Lender(config.policy, config.slo, Season(UTC), 0, ReturnTime(), max_gap_s=math.inf)
    # Only the first GPU can be spared, until the last hour.
    load = Load.of(Trace(0, 3600, [80, 80, 100]), site, peak_load=1)
    assert replay(load, site, Gputide(site, lender)).lent.max() == 1
    assert lender.recall_estimate.slowest_s(8) >= 7 * site.move_s
