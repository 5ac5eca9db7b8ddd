"""In Chromium: real sites with fixed GPUs and with none."""

import re

import pytest
from playwright.sync_api import expect

from tests.admin.console.browser import PAGES, Console, chromium
from tests.admin.console.served_world import ServedWorld
from tests.admin.console.test_browser import refresh
from tests.fabric.route_walk import TOKEN

pytestmark = pytest.mark.servers

OF_ANOTHER_SITE = re.compile(r"chassis|switch|training host|simulated", re.IGNORECASE)


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=30_000)
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser, tmp_path):
    """Plays `story` on a new site, and opens its console on a phone."""
    visits = []

    def begin(story, **options):
        served = ServedWorld(tmp_path, simulated=False, **options)
        console = Console(browser, served.url, viewport={"width": 375, "height": 700})
        visits.append((served, console))
        served.do(story)
        served.do(lambda world: world.run_for(12))
        console.log_in(TOKEN)
        return served, console

    yield begin
    for served, console in visits:
        console.page.close()
        served.close()
        assert console.faults == []


def read_every_page(console):
    texts = {}
    for title in PAGES:
        console.open(title)
        texts[title] = console.page.locator("body").inner_text()
        assert console.page.evaluate("document.documentElement.scrollWidth") == 375, title
    return texts


def two_loans(world):
    world.run_until_job_runs(world.submit(3, at_most=3)).transport = "sockets"
    world.run_until_job_runs(world.submit(1, at_most=1))


def gpus_of(console, host):
    return console.main.get_by_role("list", name=f"GPUs of {host}").get_by_role("button")


def test_fixed_gpus_are_shown_in_their_hosts_with_their_jobs_and_cannot_be_moved(visit):
    _, console = visit(two_loans, gpus=4, hosts=2)
    expect(gpus_of(console, "host-1")).to_contain_text(["job-1", "job-1"])
    expect(gpus_of(console, "host-2")).to_contain_text(["job-1", "job-2"])

    console.button("gpu-4").click()
    expect(console.dialog.get_by_role("link")).to_have_text("job-2")
    expect(console.dialog.get_by_role("button")).to_have_text(["Close", "Cordon"])
    console.confirm("Cordon")
    expect(console.dialog).to_contain_text("so job-2 is told to save")
    console.page.keyboard.press("Escape")
    console.button("Recall").click()
    expect(console.dialog).to_contain_text("job-1 and job-2 are told to save")
    console.page.keyboard.press("Escape")

    texts = read_every_page(console)
    assert "host-1, host-2, over TCP sockets" in texts["Jobs"]
    assert OF_ANOTHER_SITE.findall(" ".join(texts.values())) == []


def test_a_dead_host_is_one_problem_until_it_is_cordoned(visit):
    def lose_a_host(world):
        world.hosts["host-3"].down = world.gateways[2].down = True

    served, console = visit(lose_a_host, gpus=6, hosts=3)
    banner, tile = console.page.get_by_role("banner"), console.button("host-3")
    expect(banner).to_contain_text("1 problem")
    expect(tile).to_contain_text("out")
    expect(console.main.get_by_role("heading", level=1)).to_have_text("4 serving 2 unseen")

    tile.click()
    console.confirm("Cordon")
    console.confirm("Cordon", Reason="a fan")
    expect(tile).to_contain_text("cordoned")
    expect(console.main).to_contain_text("Cordon of host-3 a fan")
    expect(banner).to_contain_text("Live")
    expect(banner).not_to_contain_text("problem")

    tile.click()
    console.confirm("Uncordon")
    console.confirm("Uncordon")
    expect(banner).to_contain_text("1 problem")
    assert served.do(lambda world: world.controller.overrides.standing()) == []


def test_a_quarantined_gpu_is_tried_again_where_it_is(visit):
    def fail_to_start(world):
        world.gateway.never_warm.add(world.pool.gpus[0].uuid)
        world.lease("host-1", "serve-gpu-1").state = "dead"
        world.run_until(lambda: "quarantined" in world.uses(), within_s=1000)

    served, console = visit(fail_to_start, gpus=2, hosts=1)
    console.button("gpu-1").click()
    console.confirm("Try again")
    console.confirm("Try again")
    expect(console.dialog).to_have_count(0)
    refresh(console.page)
    expect(console.button("gpu-1")).to_contain_text("to serve")
    assert served.do(lambda world: world.controller.overrides.in_force("move")) == []


def test_a_site_with_no_gpu_shows_its_retraining_and_offers_no_lending(visit):
    def retrain(world):
        world.run_until_job_runs(world.submit(1, None, command=None))

    _, console = visit(retrain, gpus=0, hosts=1)
    expect(console.main).to_contain_text("job-1 runs on the CPU of host-1")

    texts = read_every_page(console)
    assert re.search(r"Retrainings on the CPU\s+job-1", texts["Timeline"])
    assert re.findall("Recall|Freeze|recall|ranker", texts["Now"]) == []
    assert "GPU" not in texts["Telemetry"] + texts["Timeline"]
    assert OF_ANOTHER_SITE.findall(" ".join(texts.values())) == []
