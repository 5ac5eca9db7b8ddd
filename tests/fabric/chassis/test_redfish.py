"""What both Redfish drivers share: sessions, ETags, tasks, paging, links and ports."""

import asyncio
import json

import httpx
import pytest

from gputide.fabric.drivers.credentials import PASSWORD_VARIABLE
from gputide.fabric.errors import ChassisError
from gputide.fabric.simulator.redfish.resources import ZONES, endpoint_uri
from gputide.fabric.simulator.redfish.sessions import IDLE_TIMEOUT_S, SESSIONS
from gputide.fabric.telemetry.readings import PortCounters
from tests.fabric.chassis.wire import ONE, THREE, TWO, URL, Wire, editing, is_write, now_s

pytestmark = pytest.mark.anyio

BOTH = pytest.mark.parametrize("protocol", ["redfish-zones", "redfish-composition"])
LOGIN = ("admin", "sécret")


@pytest.fixture
def password(monkeypatch):
    monkeypatch.setenv(PASSWORD_VARIABLE, LOGIN[1])


def logins(wire):
    return sum((each.method, each.url.path) == ("POST", SESSIONS) for each in wire.requests)


def replying(*replies):
    """An `answer` that gives these replies first, to whichever requests come."""
    waiting = list(replies)

    async def answer(request, deliver):
        return waiting.pop(0) if waiting else await deliver()

    return answer


async def test_a_session_is_reused_renewed_once_and_closed(password):
    wire = Wire(login=LOGIN)
    driver = wire.driver(username="admin")
    await driver.detach(ONE)
    assert logins(wire) == 1

    await asyncio.sleep(IDLE_TIMEOUT_S)
    await asyncio.gather(driver.inventory(), driver.inventory(), driver.detach(TWO))
    assert logins(wire) == 2

    await driver.aclose()
    assert (await wire.client().get(SESSIONS)).json()["Members"] == []


async def test_a_write_that_meets_an_expired_session_is_done_once(password):
    wire = Wire(login=LOGIN)

    async def expire_first(deliver):
        if len(wire.writes) == 1:
            await wire.client().delete("/sim/sessions")
        return await deliver()

    wire.on_write(expire_first)
    await wire.driver(username="admin").detach(ONE)
    assert (wire.owners[0], logins(wire)) == (None, 2)


async def test_there_is_no_login_unless_asked_for(password):
    wire = Wire(login=LOGIN)
    with pytest.raises(ChassisError, match=r"401.*chassis.username"):
        await wire.driver().inventory()
    assert logins(wire) == 0


async def test_a_wrong_password_is_not_tried_so_often_that_it_locks_the_account(password):
    wire = Wire(login=("admin", "another"))
    driver = wire.driver(username="admin")
    for _ in range(3):
        with pytest.raises(ChassisError, match="refused the login of admin") as refusal:
            await driver.inventory()
    assert logins(wire) == 1
    assert LOGIN[1] not in str(refusal.value)


async def test_no_link_or_redirect_leads_a_token_to_another_address(password):
    def elsewhere(path, body):
        if "Fabrics" in body:
            body["Fabrics"]["@odata.id"] = "http://127.0.0.2:9/redfish/v1/Fabrics"
            body["Links"]["Sessions"]["@odata.id"] = f"//127.0.0.2:9{SESSIONS}"

    wire = Wire(login=LOGIN)
    wire.edit = elsewhere
    driver = wire.driver(username="admin")
    await driver.inventory()

    wire.edit = None
    wire.answer = replying(httpx.Response(308, headers={"Location": f"{ZONES}/?$expand=."}))
    assert len((await driver.inventory()).gpus) == 3
    wire.answer = replying(httpx.Response(307, headers={"Location": f"{URL}:9{ZONES}"}))
    with pytest.raises(ChassisError, match=f"redirects to {URL}:9"):
        await driver.inventory()
    assert {request.url.netloc for request in wire.requests} == {b"127.0.0.1"}


@BOTH
@pytest.mark.parametrize("patch_only", [False, True])
async def test_after_a_stale_etag_what_someone_else_added_is_kept(protocol, patch_only):
    wire = Wire(protocol=protocol, patch_only=patch_only)
    wire.chassis.detach(TWO)
    wire.chassis.detach(THREE)

    async def someone_else_is_first(deliver):
        wire.chassis.attach(THREE, "host-1")
        return await deliver()

    wire.on_write(someone_else_is_first)
    await wire.driver().attach(TWO, "host-1")
    # With the stale ETag as it came and in its strong form, and then with the new one.
    assert (wire.owners, len(wire.writes)) == (["host-1"] * 3, 3)


async def test_a_patch_that_is_partly_applied_fails_with_its_message():
    wire = Wire(patch_only=True)
    await wire.set_faults(partly_applied=1)
    with pytest.raises(ChassisError, match=r"not detached.*One member was not changed"):
        await wire.driver().detach(ONE)


async def test_the_form_and_the_place_of_the_members_can_be_set():
    wire = Wire()
    await wire.driver(form="patch", zone_body="top-level").detach(ONE)
    body = json.loads(wire.writes[0].content)
    assert body == {"Endpoints": [{"@odata.id": endpoint_uri("host-1")}]}

    with pytest.raises(ChassisError, match=r"advertises no Zone.RemoveEndpoint"):
        await Wire(patch_only=True).driver(form="action").detach(ONE)


@BOTH
async def test_a_paged_service_with_tasks_is_followed_to_the_end(protocol):
    wire = Wire(gpus=2, move_s=10, protocol=protocol, page_size=1, tasks=True)
    driver = wire.driver(url=f"{URL}/redfish/v1/")
    await driver.detach(TWO)
    polls = sum("TaskMonitors" in request.url.path for request in wire.requests)
    assert (wire.owners, polls) == (["host-1", None], 4)  # 3.5 s, and `Retry-After: 1`

    wire.chassis.hold(ONE, "host-1")
    with pytest.raises(ChassisError, match="409: gpu-1 cannot be detached"):
        await driver.detach(ONE)


@pytest.mark.parametrize(
    ("monitor", "message"),
    [
        ({"TaskState": "Exception", "Messages": [{"Message": "No link."}]}, "Exception. No link"),
        ({"TaskState": "Running"}, "did not say that its task ended"),
        (None, "410"),
    ],
)
async def test_a_task_that_fails_hangs_or_vanishes_is_an_error(monitor, message):
    async def answer(request, deliver):
        if is_write(request):
            return httpx.Response(202, headers={"Location": "/task"})
        if request.url.path == "/task":
            return httpx.Response(
                200 if monitor else 410, json=monitor, headers={"Retry-After": "50"}
            )
        return await deliver()

    wire = Wire()
    wire.answer = answer
    with pytest.raises(ChassisError, match=message):
        await wire.driver().detach(ONE)
    assert len(wire.writes) == 1


async def test_retry_after_is_waited_for_but_not_without_limit():
    wire, began_s = Wire(), now_s()
    driver = wire.driver()
    wire.answer = replying(httpx.Response(503, headers={"Retry-After": "9"}))
    await driver.inventory()
    assert now_s() - began_s == pytest.approx(9)

    date = "Fri, 01 Jan 2100 00:00:00 GMT"
    wire.answer = replying(httpx.Response(429, headers={"Retry-After": date}, text="slow down"))
    with pytest.raises(ChassisError, match="429: slow down"):
        await driver.inventory()


@BOTH
async def test_polling_costs_one_request(protocol):
    wire = Wire(protocol=protocol)
    driver = wire.driver()
    await driver.inventory()
    wire.requests.clear()
    wire.chassis.detach(TWO)

    assert (await driver.inventory()).gpu(TWO).host is None
    assert len(wire.requests) == 1


async def test_expand_is_given_up_if_it_is_advertised_but_refused():
    wire = Wire(page_size=9)
    features = {"ProtocolFeaturesSupported": {"ExpandQuery": {"NoLinks": True}}}
    wire.edit = editing("ServiceRoot", "RootService", lambda root: root.update(features))
    assert (await wire.driver().inventory()).gpu(TWO).host == "host-2"


async def test_pages_that_never_end_are_an_error():
    wire = Wire()
    wire.edit = lambda path, body: body.update({"Members@odata.nextLink": path})
    with pytest.raises(ChassisError, match="without end"):
        await wire.driver().inventory()


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (httpx.Response(200, text="<html>"), "is not what this driver speaks"),
        (httpx.Response(200, json={"Fabrics": 3}), "is not what this driver speaks"),
        (httpx.Response(200, json={}), "0 PCIe fabrics"),
        (httpx.Response(503, text="starting up"), "503: starting up"),
    ],
)
async def test_another_kind_of_service_is_a_clear_error(reply, message):
    wire = Wire()
    wire.answer = replying(reply)
    with pytest.raises(ChassisError, match=message):
        await wire.driver().inventory()


@BOTH
async def test_ports_name_their_far_end_and_count_only_what_was_set(protocol):
    wire = Wire(gpus=1, protocol=protocol)
    counts = {"rx_bytes": 5, "tx_bytes": 6, "errors": 7, "replays": 8}
    await wire.client().patch("/sim/ports/gpu-1", json={"width": 8, **counts})

    assert await wire.driver().ports() == [
        PortCounters("switch-1:host-1", "host-1", None, True, 16, 256, 0, 0, 0, 0),
        PortCounters("switch-1:gpu-1", None, ONE, True, 8, 128, **counts),
    ]


async def test_a_port_may_say_next_to_nothing():
    def bare(port):
        port.update(LinkStatus=None, ActiveWidth=None, CurrentSpeedGbps=None, Links=None)
        port["Metrics"] = {"@odata.id": "/redfish/v1/Nothing"}

    wire = Wire(gpus=0)
    wire.edit = editing("Port", "host-1", bare)
    assert await wire.driver().ports() == [PortCounters("switch-1:host-1")]


@BOTH
@pytest.mark.parametrize("broken", ["gpu-1", "host-1"])
async def test_a_survey_that_met_a_passing_500_is_not_kept(protocol, broken):
    wire = Wire(protocol=protocol, page_size=10)
    whole, sound = await wire.driver().inventory(), wire.answer

    async def fail_on_one(request, deliver):
        is_it = broken in request.url.path and "/Zones/" not in request.url.path
        return httpx.Response(500) if is_it else await deliver()

    wire.answer, driver = fail_on_one, wire.driver()
    assert await driver.inventory() != whole
    wire.answer = sound
    assert await driver.inventory() == whole


@BOTH
@pytest.mark.parametrize("patch_only", [False, True])
@pytest.mark.parametrize("always", [False, True], ids=["under-compression", "always"])
async def test_a_controller_that_weakens_its_etags_is_written_to(protocol, patch_only, always):
    wire = Wire(protocol=protocol, patch_only=patch_only, require_etags=patch_only)

    async def weaken(request, deliver):
        reply = await deliver()
        if "ETag" in reply.headers and (always or "gzip" in request.headers["Accept-Encoding"]):
            reply.headers["ETag"] = f"W/{reply.headers['ETag']}"
        return reply

    wire.answer = weaken
    await wire.driver().detach(ONE)
    assert (wire.owners[0], len(wire.writes)) == (None, 2 if always else 1)
