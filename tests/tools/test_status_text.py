"""`gputide status` on each kind of site."""

from types import SimpleNamespace as Fake

from gputide.api.status import DecisionStatus, ForecastStatus, GpuStatus, Status
from gputide.tools import text


def gpu(number, host, job=None, **fields):
    usual = {"cordoned": False, "step": None, "problem": None, "telemetry": None}
    usual |= {"use": "training" if job else "serving", "uuid": f"GPU-{number}"}
    return GpuStatus(id=f"gpu-{number}", host=host, job=job, **usual | fields)


def shown(gpus):
    status = Status.model_construct(
        **dict.fromkeys(["simulated", "synthetic_model", "shadow"], False),
        **dict.fromkeys(["overrides", "problems", "gateway_urls"], ()),
        **dict.fromkeys(["admin_url", "chassis_url"], ""),
        gpus=gpus,
        rankers=sum(each.use == "serving" for each in gpus),
        model_version="v1",
        requests_per_s=5,
        capacity_rps=900,
        forecast=ForecastStatus(peak_rps=9, margin_rps=1, horizon_s=60, history_days=0),
        slo=Fake(shoppers=0, tests=0, probes=0, requests=0, target=0.99, threshold_ms=100),
        decision=DecisionStatus(action="hold", code="idle", reason="all is well", would_change=""),
        last_recall=None,
    )
    return [" ".join(line.split()) for line in text.status(status).splitlines()]


def test_a_site_with_no_gpu_says_so_once():
    assert [line for line in shown([]) if "GPU" in line or "ranker" in line.lower()] == [
        "Hardware real, with no GPU: it serves and retrains on the CPU"
    ]


def test_one_machine_lists_each_gpu_with_its_job():
    lines = shown([gpu(1, "host-1"), gpu(2, "host-1", "job-7")])
    assert lines[0] == "Hardware real, 2 GPUs in 1 host, with no chassis"
    assert "GPUs serving 1, training 1; 1 ranker ready; lent to 1 job" in lines
    assert lines[-3:] == [
        "GPU HOST USE JOB UUID",
        "gpu-1 host-1 serving - GPU-1",
        "gpu-2 host-1 training job-7 GPU-2",
    ]


def test_64_gpus_are_listed_by_host_and_one_in_trouble_stands_out():
    gpus = [gpu(n, f"h{n // 8}", "job-3" if n >= 48 else None) for n in range(64)]
    gpus[9] = gpu(9, "h1", use="quarantined", problem="it fell off the bus", way_back="reboot h1")
    lines = shown(gpus)
    rows = lines[lines.index("HOST USE JOB GPUS") + 1 :]
    assert rows[1:3] == [
        "h1 serving - gpu-8 gpu-10 gpu-11 gpu-12 gpu-13 gpu-14 gpu-15",
        "h1 quarantined - gpu-9 it fell off the bus",
    ]
    assert rows[-2].startswith("h7 training job-3 gpu-56 gpu-57")
    assert (len(rows), rows[-1]) == (10, "For gpu-9: reboot h1")
