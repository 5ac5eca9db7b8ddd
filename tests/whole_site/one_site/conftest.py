"""One real 2-GPU site for this package, whose files run in order of their names."""

import pytest

from tests.whole_site.harness import RunningSite


@pytest.fixture(scope="package")
def running(tmp_path_factory):
    flags = ["--simulate", "--gpus=2", "--set=policy.calm_s=5", "--set=slo.threshold_ms=2000"]
    flags += ["--set=policy.trial_s=1", "--set=policy.job_stop_s=8", "--set=sim.move_s=2"]
    flags += [f"--set=agent.data_dirs={tmp_path_factory.mktemp('disk')}"]
    with RunningSite(tmp_path_factory.mktemp("site") / "state", *flags) as site:
        yield site


@pytest.fixture
def site(running):
    running.wait_until_all_serve()
    yield running
    assert running.violations() == []
