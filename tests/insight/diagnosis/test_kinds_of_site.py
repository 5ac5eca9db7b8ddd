"""Verdicts on jobs with fixed GPUs, across hosts, or with no GPU."""

import pytest

from gputide.fabric.telemetry.processes import JobReading
from gputide.insight.diagnosis.diagnose import diagnose, diagnose_job, mb_per_busy_gpu
from gputide.insight.diagnosis.runs import Run
from gputide.recording.telemetry import FILE_NAME, read_samples
from tests.insight.diagnosis.synthetic import FULL_HDD, busy, looks, timed, window, write_job
from tests.insight.diagnosis.test_step_rules import CROWDED, HEALTHY, SAVING, STARVING, WAITING
from tests.insight.diagnosis.test_telemetry_rules import FED, HALF, of, traffic

TWO_HOSTS = {"gpus_by_host": (2, 2)}


@pytest.mark.parametrize("transport", ["sockets", "rdma", None])
def test_an_exchange_that_holds_a_job_back_is_blamed_on_sockets_only_if_it_used_them(transport):
    samples = looks(FED, gpu=traffic(1e9, 1e9), transport=transport, **TWO_HOSTS)
    found = diagnose(timed(*[WAITING] * 4, floor=55, samples=samples))

    assert found.bottleneck == "communication"
    said = "TCP sockets" in found.summary, "one host with at most 2 GPUs" in found.fixes[0].advice
    assert said == (transport == "sockets",) * 2


def test_sockets_that_cost_little_are_not_blamed():
    found = diagnose(timed(*[HEALTHY] * 4, samples=looks(FED, transport="sockets", **TWO_HOSTS)))
    assert found.bottleneck == "gpu"
    assert "sockets" not in found.model_dump_json()


@pytest.mark.parametrize("steps", [[], [{"compute": busy(100)}] * 4], ids=["no steps", "DDP"])
def test_busy_gpus_and_idle_links_do_not_rule_out_the_network(steps):
    samples = looks(FED, gpu=traffic(1e9, 1e9), transport="sockets", **TWO_HOSTS)
    found = diagnose(timed(*steps, samples=samples) if steps else Run("run", samples))

    assert (found.bottleneck, found.one_more_gpu_helps) == ("unknown", None)
    assert "communication" not in [each.cause for each in found.ruled_out]
    assert "between 2 hosts over TCP sockets" in found.missing[-1]


@pytest.mark.parametrize("gpus_by_host", [(4,), (2, 2)])
def test_fixed_gpus_share_no_uplink_and_have_no_switch(gpus_by_host):
    loaded = of(looks(HALF, gpu=traffic(6e9, 0), gpus_by_host=gpus_by_host))
    unread = of(looks(HALF, gpus_by_host=gpus_by_host))

    assert loaded.bottleneck == "unknown"
    assert "uplink" not in loaded.model_dump_json()
    assert "switch" not in unread.model_dump_json()


def test_one_hosts_full_disk_caps_a_job_only_if_it_has_no_other_host():
    one, two = (of(looks([0.3] * 4, disk=FULL_HDD, gpus_by_host=n)) for n in ((4,), (2, 2)))
    assert (one.bottleneck, one.useful_gpus) == ("storage", 2)
    assert (two.bottleneck, two.useful_gpus) == ("storage", None)
    assert two.notes == ["Disks and cores were read only on the first of its 2 hosts."]


def test_the_heads_readings_are_set_against_the_heads_gpus():
    one_core_each = JobReading(cpus=32, cores_used=2, read_bytes_per_s=100e6)
    run = Run("run", looks(HALF, cpu=0.1, job=one_core_each, **TWO_HOSTS))
    assert diagnose(run).bottleneck == "cpu"
    assert mb_per_busy_gpu([run]) == pytest.approx(100)

    # Each of the head's two ranks computes on 0.4 cores, and has a loader that fills a core.
    decoding = looks([], num_gpus=4, job=JobReading(cpus=32, cores_used=2.8), **TWO_HOSTS)
    found = diagnose(timed(*[STARVING] * 4, samples=decoding))
    assert (found.bottleneck, found.second) == ("cpu", None)


ON_CPU = {
    "computing": ("cpu", HEALTHY, {}),
    "serving has the cores": ("cpu", CROWDED, {}),
    "a slow disk": ("storage", STARVING, {"disk": FULL_HDD}),
    "saving": ("checkpoint", SAVING, {}),
    "no steps, and a full host": ("cpu", None, {"cpu": 0.97}),
    "no steps, and nothing full": ("unknown", None, {}),
    "over before a sample fell among its steps": ("cpu", HEALTHY, {"start": 900, "count": 1}),
}


@pytest.mark.parametrize("case", ON_CPU)
def test_a_job_with_no_gpu_is_told_of_none(case, gputide, tmp_path):
    limit, phases, readings = ON_CPU[case]
    steps = [window(0, 1, phases)] if phases else []
    folder = write_job(tmp_path / "state/jobs/job-1", looks([], num_gpus=0, **readings), steps)

    found = diagnose_job(folder)
    assert (found.bottleneck, found.gpus, found.useful_gpus) == (limit, 0, None)
    text = gputide("diagnose", "job-1", "--chart", tmp_path / "chart.svg").stdout
    assert "job-1, on the CPU" in text
    assert [word for word in ("GPUs ", "pcie", "PCIe", "nvidia-smi") if word in text] == []


def test_the_controller_records_a_jobs_hosts_and_transport(new_world):
    world = new_world(gpus=4, hosts=2)
    world.run_until_job_runs(job := world.submit(3, at_most=3)).transport = "sockets"
    world.run_for(7)

    last = read_samples(world.state.jobs / job / FILE_NAME)[-1]
    assert (last.gpus_by_host, last.transport) == ((2, 1), "sockets")
