"""`doctor` compares the GPUs that a host sees with those that the chassis has given it."""

import asyncio

import pytest

from gputide.config.loading import config_of
from gputide.config.state import StateFolder
from gputide.fabric.agent.messages import Preflight
from gputide.fabric.drivers import loader
from gputide.fabric.drivers.base import Gpu, Inventory
from gputide.fabric.drivers.fixed import FixedFabric
from gputide.fabric.errors import ChassisError
from gputide.fabric.findings import Finding
from gputide.tools import doctor
from tests.fabric.chassis.wire import ONE, THREE, TWO, URL

HOSTS = [
    {"name": "web", "address": "127.0.0.11", "gpus": {"gpu-1": ONE}},
    {"name": "big", "address": "127.0.0.12", "gpus": {"gpu-2": TWO}},
]


@pytest.fixture
def placement(monkeypatch, tmp_path):
    """The finding for a host that sees `seen`, while the chassis has gpu-1 on `owner`.

    The site has no token, so no agent is asked and the host is checked directly.
    """

    def check(host, seen, owner, problem=None, hosts=HOSTS):
        def open_driver(settings):
            if owner is ChassisError:
                raise ChassisError("it is down")
            gpus = Gpu("slot-1", ONE, owner, problem), Gpu("slot-2", TWO, "big")
            return FixedFabric(Inventory(gpus, ("web", "big")))

        monkeypatch.setattr(loader, "open_driver", open_driver)
        monkeypatch.setattr(
            doctor, "preflight", lambda *_: Preflight(findings=[], versions={}, gpus=seen)
        )
        monkeypatch.setattr(doctor, "check_port", lambda *_: Finding("ports", "ok", "it is free"))
        config = config_of({"site.hosts": hosts, "chassis.url": URL})
        found = asyncio.run(doctor.check_site(StateFolder(tmp_path), config, host))
        (finding,) = [each for each in found[host] if each.check == "placement"]
        return finding

    return check


def test_a_gpu_that_is_lent_is_no_fault_of_its_home(placement):
    finding = placement("web", [], owner="big")
    assert (finding.status, "gpu-1 is on big" in finding.detail) == ("ok", True)


@pytest.mark.parametrize(("host", "seen"), [("web", []), ("big", [TWO])], ids=["home", "lent"])
def test_a_gpu_is_missed_on_the_host_that_the_chassis_has_given_it_to(placement, host, seen):
    finding = placement(host, seen, owner=host)
    assert (finding.status, "gpu-1" in finding.detail) == ("failed", True)
    assert "cable" in finding.fix


def test_a_chassis_whose_uuids_are_not_nvidias_is_answered_with_chassis_ids(placement):
    finding = placement("web", [THREE], owner="web")
    assert (finding.status, THREE in finding.detail) == ("failed", True)
    assert 'chassis_ids = { gpu-1 = "slot-1" }' in finding.fix

    mended = HOSTS[0] | {"gpus": {"gpu-1": THREE}, "chassis_ids": {"gpu-1": "slot-1"}}
    assert placement("web", [THREE], owner="web", hosts=[mended, HOSTS[1]]).status == "ok"


@pytest.mark.parametrize(("owner", "problem"), [(ChassisError, None), (None, "it has two zones")])
def test_without_the_chassis_a_missing_gpu_may_be_lent(placement, owner, problem):
    assert placement("web", [], owner, problem).status == "skipped"
    assert placement("web", [ONE], owner, problem).status == "ok"
