"""The console in Chromium, on the real admin app and a world of fakes."""

import re

import pytest
from playwright.sync_api import expect

from gputide.models.registry.metadata import ModelFacts
from gputide.models.registry.versions import Registry
from tests.admin.console.browser import MARKUP, PAGES, Console, chromium
from tests.controller.world import QUIET_RPS, RUSH_RPS
from tests.fabric.route_walk import TOKEN, VIEWER_TOKEN

pytestmark = pytest.mark.servers

LONG_WORD = "w" * 100
COUNT_LOOKS = """() => {
    const real = fetch;
    window.looks = 0;
    fetch = (url, options) => ((looks += url.includes("status")), real(url, options));
}"""


@pytest.fixture(scope="module")
def phone(served):
    expect.set_options(timeout=30_000)
    with chromium() as browser:
        yield Console(browser, served.url, viewport={"width": 375, "height": 700})


@pytest.fixture
def console(phone):
    """An operator's, on its first page."""
    if not phone.page.context.cookies():
        phone.log_in(TOKEN)
    phone.open("Now")
    yield phone
    assert phone.faults == []


def refresh(page, hidden=False):
    """As when the reader leaves the tab, or comes back to it."""
    page.evaluate(
        """hidden => {
            Object.defineProperty(document, "hidden", {value: hidden, configurable: true});
            document.dispatchEvent(new Event("visibilitychange"));
        }""",
        hidden,
    )


def overrides(served):
    return served.do(
        lambda world: [(o.kind, o.gpu, o.reason) for o in world.controller.overrides.standing()]
    )


def test_a_wrong_token_is_refused_and_a_viewer_only_looks_until_logging_out(phone, served):
    console, page = phone, phone.page
    page.context.clear_cookies()
    page.goto(f"{served.url}/#/audit")
    console.give_token("wrong")
    expect(page.get_by_role("alert")).to_contain_text("neither the operator")
    console.give_token(VIEWER_TOKEN)
    expect(page.get_by_role("heading", name="Audit")).to_be_visible()

    console.open("Now")
    expect(console.button("Recall")).to_be_disabled()
    console.button("Recall").press("Enter")
    expect(page.get_by_role("status")).to_contain_text("A viewer can only look")
    expect(console.dialog).to_have_count(0)

    page.get_by_role("button", name="Log out").click()
    page.get_by_label("Token").wait_for()
    assert (page.context.cookies(), console.faults) == ([], [])


def test_a_gpu_is_cordoned_by_keyboard_and_the_focus_outlasts_dialogs_and_refreshes(
    console, served
):
    page, tile = console.page, console.button("gpu-1")
    console.button("host-2").focus()
    for key in ("Tab", "Enter", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(console.dialog).to_contain_text("gpu-1 serves, and is not lent")
    page.keyboard.insert_text(MARKUP)
    page.keyboard.press("Enter")
    expect(tile).to_contain_text("cordoned")
    expect(tile).to_be_focused()
    assert overrides(served) == [("cordon", "gpu-1", MARKUP)]

    for key in ("Enter", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(console.dialog).to_contain_text("may be lent again")
    page.keyboard.press("Enter")
    expect(tile).not_to_contain_text("cordoned")
    expect(tile).to_be_focused()
    assert overrides(served) == []


def test_neither_a_held_key_nor_a_double_click_confirms_what_it_opened(console, served):
    page = console.page
    console.button("Recall").focus()
    for press in (page.keyboard.down, page.keyboard.down, page.keyboard.up):
        press("Enter")
    console.dialog.get_by_role("button", name="Recall").dispatch_event("click", {"detail": 2})
    expect(console.dialog.get_by_role("button", name="Recall")).to_be_enabled()
    page.keyboard.press("Escape")
    assert overrides(served) == []


def test_a_refused_move_shows_the_servers_message_and_can_be_forced(console, served):
    def run_at(rps):
        served.do(lambda world: (setattr(world.gateway, "rps", rps), world.run_for(6)))

    run_at(RUSH_RPS)
    console.button("gpu-1").click()
    console.confirm("Move")
    console.dialog.get_by_label("To host").select_option("host-2")
    console.confirm("Move")
    expect(console.dialog.get_by_role("alert")).to_contain_text("Serving needs gpu-1 now")
    console.dialog.get_by_label("Force").check()
    console.confirm("Move")
    expect(console.button("gpu-1")).to_contain_text("to serve on host-2")
    run_at(QUIET_RPS)


def test_a_model_is_promoted_and_rolled_back(console, served):
    registry = Registry(served.do(lambda world: world.state.models))
    for run in ("first", "second"):
        registry.add(ModelFacts(run, False, 1, 1, True, None), {"weights": run.encode()})
    registry.promote("v1", LONG_WORD)
    console.open("Models")
    for button, verb, live in [("Promote v2", "Promote", "v2"), ("Roll back", "Roll back", "v1")]:
        console.button(button).click()
        console.confirm(verb)
        expect(console.page.get_by_role("table")).to_contain_text(f"{live} live")
        assert registry.live_version() == live

    registry.promote("v2", "again")
    refresh(console.page)
    console.button("Roll back").click()
    registry.promote("v1", "behind the dialog")
    console.confirm("Roll back")
    expect(console.dialog.get_by_role("alert")).to_contain_text("v2 is no longer live")
    console.page.keyboard.press("Escape")
    assert registry.live_version() == "v1"


def test_a_name_cannot_turn_the_words_after_it_backwards(console, served):
    served.do(lambda world: world.order("cordon", gpu="gpu-2", owner="dana\u202e"))
    refresh(console.page)
    expect(console.main).to_contain_text("By dana, from")


def test_no_page_is_wider_than_a_phone(console, served):
    job = served.do(lambda world: world.submit(name=LONG_WORD, command=[LONG_WORD]))
    served.do(lambda world: world.order("freeze", reason=LONG_WORD, owner=LONG_WORD))
    page, widths = console.page, {}

    def measure(name):
        widths[name] = page.evaluate("document.documentElement.scrollWidth")

    page.goto(f"{served.url}/#/jobs/{job}")
    expect(page.get_by_role("heading", name=LONG_WORD)).to_be_visible()
    measure(job)
    refresh(page)
    for title in PAGES:
        console.open(title)
        measure(title)
    assert set(widths.values()) == {375}, widths


def test_stale_data_is_marked_until_it_is_fresh_again(console, served):
    page, warnings = console.page, console.page.locator("#warnings")

    def set_down(world, down):
        world.gateway.down = world.hosts["host-1"].down = down
        world.run_for(6)

    served.do(lambda world: set_down(world, True))
    refresh(page)
    expect(warnings).to_contain_text(re.compile("counts are old.*no fresh readings from host-1"))
    expect(console.main).to_contain_text("the agent on host-1 does not answer", ignore_case=True)

    served.silent = True
    refresh(page)
    expect(warnings).to_contain_text("the controller does not answer")
    expect(console.button("gpu-2")).to_be_visible()

    served.silent = False
    served.do(lambda world: set_down(world, False))
    expect(page.get_by_role("banner")).to_contain_text("Live")
    expect(warnings).to_be_empty()


def test_a_proxys_own_page_is_not_taken_for_the_controllers_answer(console):
    page = console.page
    page.route("**/pool?", lambda route: route.fulfill(content_type="text/html", body="Sign in"))
    refresh(page)
    expect(page.locator("#warnings")).to_contain_text("the controller does not answer")
    page.unroute("**/pool?")
    refresh(page)
    expect(page.get_by_role("banner")).to_contain_text("Live")


def test_a_hidden_tab_asks_nothing_until_it_is_shown(console):
    page = console.page
    refresh(page, hidden=True)
    page.evaluate(COUNT_LOOKS)
    refresh(page, hidden=True)
    assert page.evaluate("looks") == 0
    with page.expect_request(re.compile("status")):
        refresh(page)
    assert page.evaluate("looks") > 0
