import asyncio
import json

import httpx
import pytest

from gputide.fabric.drivers.base import Gpu, Inventory
from gputide.fabric.errors import ChassisError
from tests.fabric.chassis.wire import ONE, TWO, Wire, is_write, now_s

pytestmark = pytest.mark.anyio


async def test_clashing_device_ids_are_kept_apart_and_each_write_goes_to_its_own_address():
    wire = Wire(gpus=2, protocol="h3", h3_ports=(1, 2))
    driver = wire.driver()
    assert await driver.inventory() == Inventory(
        (Gpu("127.0.0.1:1-001300", ONE, "port-0"), Gpu("127.0.0.1:2-001300", TWO, "port-16")),
        ("port-0", "port-16"),
    )
    await driver.detach(TWO)
    await driver.attach(TWO, "port-0")

    assert [(each.method, str(each.url), json.loads(each.content)) for each in wire.writes] == [
        (method, "http://127.0.0.1:2/h3api/v1/allocation", {"gep": "0", "dev_gid": "001300"} | port)
        for method, port in [("DELETE", {}), ("POST", {"port_gid": "00h"})]
    ]
    assert {each.headers["Content-Type"] for each in wire.writes} == {"text/plain"}
    assert (await wire.client().get("/sim/hosts/port-0/gpus")).json() == [ONE, TWO]
    assert await driver.ports() == []


async def test_rows_of_other_kinds_and_values_of_other_types_are_taken_in_stride():
    rows = [
        {"dev_type": "GPU", "Dev_GID": "001300", "Host_Port#": 0, "OB_GPU_GUID": "N/A"},
        {"dev_type": "GPU", "Dev_GID": "001400", "Host_Port#": "255", "OB_GPU_GUID": None},
        {"dev_type": "NVMe", "Dev_GID": "001500", "Host_Port#": "0"},
        {"Port#": 0, "Port_GID": "00h"},
        None,
    ]

    async def answer(request, deliver):
        return httpx.Response(200, json=rows)

    wire = Wire(protocol="h3")
    wire.answer = answer
    assert await wire.driver().inventory() == Inventory(
        (Gpu("127.0.0.1-001300", None, "port-0"), Gpu("127.0.0.1-001400", None, None)), ("port-0",)
    )


async def test_one_silent_address_fails_the_inventory_rather_than_hiding_its_gpus():
    def answer(request, deliver):
        if request.url.port == 2:
            raise httpx.ConnectError("connection refused")
        return deliver()

    wire = Wire(protocol="h3", h3_ports=(1, 2))
    wire.answer = answer
    with pytest.raises(ChassisError, match=r":2 did not answer .*connection refused"):
        await wire.driver().inventory()


def with_listings_of(seconds, **options):
    async def list_slowly(request, deliver):
        reply = await deliver()
        await asyncio.sleep(0 if is_write(request) else seconds)
        return reply

    wire = Wire(**{"protocol": "h3", **options})
    wire.answer = list_slowly
    return wire, wire.driver()


@pytest.mark.parametrize(("listing_s", "listings"), [(3, 2), (0.1, 4)])
async def test_a_move_reuses_a_listing_only_where_listings_are_slow(listing_s, listings):
    wire, driver = with_listings_of(listing_s)
    await driver.inventory()
    wire.requests.clear()
    await driver.detach(TWO)
    await driver.attach(TWO, "port-0")
    assert len(wire.requests) - len(wire.writes) == listings


async def test_an_earlier_listing_decides_no_outcome_and_an_old_one_allows_no_write():
    wire, driver = with_listings_of(3)
    await driver.inventory()
    wire.chassis.detach(TWO)  # by hand, as are the others
    await driver.attach(TWO, "port-0")
    assert wire.owners[1] == "host-1"

    wire.chassis.detach(TWO)
    await driver.attach(TWO, "port-0")
    assert wire.owners[1] == "host-1"

    await driver.detach(TWO)
    wire.chassis.attach(TWO, "host-3")
    await asyncio.sleep(21)
    with pytest.raises(ChassisError, match="belongs to port-32"):
        await driver.attach(TWO, "port-0")
    assert wire.chassis.violations == []


@pytest.mark.parametrize(("protocol", "took_s"), [("h3", 7 + 7 + 3), ("redfish-zones", None)])
async def test_only_h3_takes_the_next_write_while_one_is_read_back(protocol, took_s):
    """A Redfish write lists a host's other GPUs too, so it could undo one that has yet to show."""
    wire, driver = with_listings_of(3, protocol=protocol)
    await driver.inventory()
    wire.requests.clear()
    began_s = now_s()
    await asyncio.gather(driver.detach(ONE), driver.detach(TWO))

    assert wire.owners[:2] == [None, None]
    if took_s:
        assert now_s() - began_s == pytest.approx(took_s)
    else:  # Each reads its zone, writes, and reads back.
        assert now_s() - began_s == pytest.approx(2 * (3 + 7 + 3))


async def test_no_write_starts_while_one_whose_reply_was_lost_may_be_running():
    wire, started_s = Wire(protocol="h3"), []

    async def cut_the_first(deliver):
        started_s.append(now_s())
        if len(started_s) > 1:
            return await deliver()
        wire.running = asyncio.ensure_future(deliver())
        raise httpx.ReadError("connection reset")

    wire.on_write(cut_the_first)
    driver = wire.driver()
    await asyncio.gather(driver.detach(ONE), driver.detach(TWO))
    assert started_s[1] - started_s[0] >= 7
