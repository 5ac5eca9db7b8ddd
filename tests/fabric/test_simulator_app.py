import httpx
import pytest

from gputide.fabric.simulator.app import create_app
from gputide.fabric.simulator.chassis import SimulatedChassis
from gputide.fabric.simulator.redfish_tree import ZONES, endpoint_uri
from tests.fabric.chassis_wire import URL

pytestmark = pytest.mark.anyio

ZONE = f"{ZONES}/host-1"
ADD = f"{ZONE}/Actions/Zone.AddEndpoint"
REMOVE = f"{ZONE}/Actions/Zone.RemoveEndpoint"


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def chassis():
    return SimulatedChassis(2, clock=lambda: 7.0)


@pytest.fixture
def client(chassis):
    return httpx.AsyncClient(transport=httpx.ASGITransport(create_app(chassis, 0)), base_url=URL)


def action(name):
    return {"json": {"Endpoint": {"@odata.id": endpoint_uri(name)}}}


def members(*names):
    return {"json": {"Links": {"Endpoints": [{"@odata.id": endpoint_uri(n)} for n in names]}}}


def links_in(value):
    if isinstance(value, dict):
        yield from [value["@odata.id"]] if "@odata.id" in value else []
        value = list(value.values())
    if isinstance(value, list):
        for each in value:
            yield from links_in(each)


async def test_every_link_leads_to_a_resource_that_is_labelled_simulated(client):
    names, waiting = {}, {"/redfish/v1/"}
    while waiting:
        uri = waiting.pop()
        resource = (await client.get(uri)).raise_for_status().json()
        names[uri] = resource["Name"]
        waiting |= set(links_in(resource)) - set(names)

    assert {ZONE, endpoint_uri("gpu-2"), endpoint_uri("host-2")} <= set(names)
    assert all(name.startswith("Simulated") for name in names.values())


async def test_a_patch_that_takes_an_owned_gpu_changes_nothing_and_is_listed(client, chassis):
    assert (await client.get("/sim/violations")).json() == []
    reply = await client.patch(ZONE, **members("host-1", "gpu-2"))

    assert reply.status_code == 409
    assert [gpu.host for gpu in chassis.gpus] == ["host-1", "host-2"]
    assert (await client.get("/sim/violations")).json() == [
        {"time": 7.0, "gpu": "gpu-2", "reason": reply.json()["error"]["message"]}
    ]


async def test_a_zone_cannot_remove_the_gpu_of_another(client, chassis):
    await client.post(REMOVE, **action("gpu-2"))
    assert chassis.gpus[1].host == "host-2"


@pytest.mark.parametrize(
    ("method", "path", "content", "status", "message_id"),
    [
        ("POST", ADD, {"content": b"{"}, 400, "MalformedJSON"),
        ("POST", ADD, {"content": b'{"Endpoint":{"@odata.id":"\xff"}}'}, 400, "MalformedJSON"),
        ("POST", ADD, {"json": []}, 400, "PropertyValueError"),
        ("POST", ADD, {"json": {"Endpoint": "gpu-1"}}, 400, "PropertyValueError"),
        ("POST", ADD, action("gpu-9"), 400, "PropertyValueIncorrect"),
        ("POST", ADD, action("gpu-2"), 409, "ResourceInUse"),
        ("POST", ADD.replace("host-1", "host-9"), action("gpu-1"), 404, "ResourceNotFound"),
        ("POST", REMOVE, action("host-1"), 400, "PropertyValueIncorrect"),
        ("PATCH", ZONE, members("gpu-1"), 400, "PropertyValueIncorrect"),
        ("PATCH", ZONE, members("host-1", "host-2"), 400, "PropertyValueIncorrect"),
        ("PATCH", ZONE, {"json": {"Links": {"Endpoints": [None]}}}, 400, "PropertyValueError"),
        ("PATCH", f"{ZONES}/host-9", members("host-9"), 404, "ResourceMissingAtURI"),
        ("DELETE", ZONE, {}, 405, "OperationNotAllowed"),
        ("GET", f"{ZONES}?$expand=~", {}, 400, "QueryParameterUnsupported"),
        ("GET", "/redfish/v1/Nothing", {}, 404, "ResourceMissingAtURI"),
        ("GET", "/", {}, 404, "ResourceMissingAtURI"),
        ("PUT", "/sim/hosts/host-1/holds/GPU-0", {}, 404, "ResourceNotFound"),
    ],
)
async def test_a_bad_request_gets_a_redfish_error(
    client, chassis, method, path, content, status, message_id
):
    reply = await client.request(method, path, **content)

    assert reply.status_code == status
    assert reply.json()["error"]["code"].endswith(f".{message_id}")
    assert [gpu.host for gpu in chassis.gpus] == ["host-1", "host-2"]
