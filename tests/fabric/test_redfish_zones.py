import asyncio

import httpx
import pytest

from gputide.fabric.drivers.base import Gpu, Inventory
from gputide.fabric.drivers.redfish_zones import RedfishZonesDriver
from gputide.fabric.errors import ChassisError
from gputide.fabric.simulator.chassis import SimulatedChassis, SimulatedGpu
from gputide.fabric.simulator.redfish_tree import ENDPOINTS, ZONES, endpoint_uri
from tests.fabric.chassis_wire import URL, ChassisWire, plain_service

pytestmark = pytest.mark.anyio

ONE, TWO, THREE = (gpu.uuid for gpu in SimulatedChassis(3).gpus)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def chassis():
    return SimulatedChassis(3)


def connect(chassis, **meddling):
    wire = ChassisWire(chassis, **meddling)
    return RedfishZonesDriver(URL, wire), wire


def editing(collection, member_id, change):
    def edit(path, body):
        if path.startswith(collection):
            change(next(member for member in body["Members"] if member["Id"] == member_id))

    return edit


@pytest.mark.parametrize(("edit", "method"), [(None, "POST"), (plain_service, "PATCH")])
async def test_a_gpu_moves_by_action_where_advertised_and_else_by_patch(chassis, edit, method):
    driver, wire = connect(chassis, edit=edit)
    await driver.detach(TWO)
    await driver.attach(TWO, "host-1")
    await driver.detach(THREE)

    assert await driver.inventory() == Inventory(
        (Gpu("gpu-1", ONE, "host-1"), Gpu("gpu-2", TWO, "host-1"), Gpu("gpu-3", THREE, None)),
        ("host-1", "host-2", "host-3"),
    )
    assert wire.writes == [method] * 3
    assert chassis.violations == []


async def test_polling_costs_one_request(chassis):
    driver, wire = connect(chassis)
    await driver.inventory()
    wire.reads.clear()
    chassis.detach(TWO)

    assert (await driver.inventory()).gpu(TWO).host is None
    assert wire.reads == [f"{ZONES}?$expand=."]


async def test_a_gpu_added_to_a_zone_later_is_found(chassis):
    driver, _ = connect(chassis)
    await driver.inventory()
    chassis.gpus += (SimulatedGpu("gpu-new", "GPU-1234", "host-2"),)

    assert (await driver.inventory()).gpu("GPU-1234").host == "host-2"


async def test_nothing_is_sent_for_what_is_already_so(chassis):
    chassis.detach(TWO)
    driver, wire = connect(chassis)
    await driver.detach(TWO)
    await driver.attach(ONE, "host-1")

    assert wire.writes == []


@pytest.mark.parametrize(
    ("uuid", "host", "message"),
    [
        (TWO, "host-1", "gpu-2 belongs to host-2"),
        (TWO, "host-9", "no host host-9; it lists host-1, host-2, host-3"),
        ("GPU-0", "host-1", "no GPU GPU-0"),
    ],
)
async def test_a_bad_attach_is_refused_without_a_write(chassis, uuid, host, message):
    driver, wire = connect(chassis)
    with pytest.raises(ChassisError, match=message):
        await driver.attach(uuid, host)
    assert wire.writes == []


async def test_of_two_attaches_at_once_only_the_first_is_sent(chassis):
    chassis.detach(THREE)
    driver, wire = connect(chassis, move_s=0.01)
    first, second = await asyncio.gather(
        driver.attach(THREE, "host-1"), driver.attach(THREE, "host-2"), return_exceptions=True
    )

    assert first is None
    assert "belongs to host-1" in str(second)
    assert wire.writes == ["POST"]


async def test_a_write_whose_reply_is_lost_succeeds_and_is_not_resent(chassis):
    async def lose_the_reply(deliver):
        await deliver()
        raise httpx.ReadError("connection reset")

    driver, wire = connect(chassis, on_write=lose_the_reply)
    await driver.detach(ONE)

    assert chassis.gpu(ONE).host is None
    assert wire.writes == ["POST"]


async def test_a_write_that_is_accepted_but_not_done_fails(chassis):
    async def do_nothing(deliver):
        return httpx.Response(204)

    driver, wire = connect(chassis, on_write=do_nothing)
    with pytest.raises(ChassisError, match="gpu-1 was not detached: it is on host-1"):
        await driver.detach(ONE)
    assert wire.writes == ["POST"]


async def test_a_refusal_carries_the_message_of_the_chassis(chassis):
    chassis.hold(ONE, "host-1")
    driver, _ = connect(chassis)
    with pytest.raises(ChassisError, match="409: gpu-1 cannot be detached: host-1 has not rel"):
        await driver.detach(ONE)


async def test_a_gpu_in_the_zones_of_two_hosts_is_an_error(chassis):
    link = {"@odata.id": endpoint_uri("gpu-1")}
    edit = editing(ZONES, "host-2", lambda zone: zone["Links"]["Endpoints"].append(link))
    driver, _ = connect(chassis, edit=edit)
    with pytest.raises(ChassisError, match="gpu-1 with host-1 and host-2"):
        await driver.inventory()


async def test_a_patch_keeps_devices_that_are_not_gpus(chassis):
    def edit(path, body):
        plain_service(path, body)
        if path == endpoint_uri("gpu-1"):
            body["ConnectedEntities"][0]["EntityType"] = "Drive"

    chassis.detach(TWO)
    driver, _ = connect(chassis, edit=edit)
    await driver.attach(TWO, "host-1")

    assert [gpu.id for gpu in (await driver.inventory()).gpus] == ["gpu-2", "gpu-3"]
    assert [gpu.id for gpu in chassis.gpus_on("host-1")] == ["gpu-1", "gpu-2"]


@pytest.mark.parametrize(("processor_type", "uuids"), [("GPU", ["GPU-ab12"]), ("FPGA", [])])
async def test_a_uuid_is_read_from_the_linked_processor(processor_type, uuids):
    def edit(path, body):
        if path.startswith(ENDPOINTS):
            gpu = body["Members"][-1]
            del gpu["Identifiers"]
            gpu["ConnectedEntities"][0]["EntityLink"] = {"@odata.id": "/redfish/v1?processor"}
        elif path.endswith("?processor"):
            body.update(UUID="AB12", ProcessorType=processor_type)

    driver, _ = connect(SimulatedChassis(1), edit=edit)
    assert [gpu.uuid for gpu in (await driver.inventory()).gpus] == uuids


async def test_pages_that_never_end_are_an_error(chassis):
    driver, _ = connect(
        chassis, edit=lambda path, body: body.update({"Members@odata.nextLink": path})
    )
    with pytest.raises(ChassisError, match="in a circle"):
        await driver.inventory()


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (httpx.Response(200, text="<html>"), "is not Redfish"),
        (httpx.Response(200, json={"Fabrics": 3}), "is not Redfish"),
        (httpx.Response(200, json={}), "0 PCIe fabrics"),
        (httpx.Response(503, text="starting up"), "503: starting up"),
    ],
)
async def test_another_kind_of_service_is_a_clear_error(reply, message):
    driver = RedfishZonesDriver(URL, httpx.MockTransport(lambda request: reply))
    with pytest.raises(ChassisError, match=message):
        await driver.inventory()


async def test_an_unreachable_chassis_is_a_clear_error():
    def refuse(request):
        raise httpx.ConnectError("connection refused")

    with pytest.raises(ChassisError, match=f"{URL} did not answer .*connection refused"):
        await RedfishZonesDriver(URL, httpx.MockTransport(refuse)).inventory()


@pytest.mark.parametrize("url", ["", "chassis:80", "http://", "http://a:b", "http://a:99999"])
def test_a_malformed_url_is_refused(url):
    with pytest.raises(ChassisError, match="write it as http://HOST:PORT"):
        RedfishZonesDriver(url)
