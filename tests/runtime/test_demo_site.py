"""The site that `demo` lays out."""

import pytest

from gputide.fabric.hardware import discovery
from tests.fabric.fake_gpus import Card, FakeGpus


@pytest.mark.parametrize(
    ("flags", "hosts", "training_host"),
    [([], 8, "host-8"), (["--set=chassis.driver=none"], 1, None)],
)
def test_the_demo_is_simulated_on_a_machine_with_real_gpus(
    gputide, plans, tmp_path, monkeypatch, flags, hosts, training_host
):
    machine = FakeGpus(tmp_path / "root", Card(1), Card(2)).machine
    monkeypatch.setattr(discovery, "Machine", lambda: machine)
    gputide("demo", *flags)
    (plan,) = plans
    assert (plan.simulated, len(plan.pool.gpus), len(plan.hosts)) == (True, 8, hosts)
    assert plan.pool.training_host == training_host
    assert Card(1).uuid not in {gpu.uuid for gpu in plan.pool.gpus}
