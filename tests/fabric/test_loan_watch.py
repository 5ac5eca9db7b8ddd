"""The watch that keeps a job from running twice at once."""

import signal
import subprocess
from pathlib import Path

import pytest

from gputide.fabric.agent.loan_watch import LoanWatch, name_loan


def test_only_the_processes_of_a_loan_that_is_no_longer_named_are_killed(tmp_path):
    file = tmp_path / "loan"
    name_loan(file, "loan-100")
    loans = [(file, "loan-100"), (file, "loan-7"), (Path(tmp_path, "missing"), "loan-8")]
    old, new, unnamed = jobs = [subprocess.Popen(["sleep", "600"]) for _ in loans]
    watches = [LoanWatch(*loans[0], None)]
    try:
        name_loan(file, "loan-7")
        watches += [LoanWatch(*loan, None) for loan in loans[1:]]
        for watch, job in zip(watches, jobs, strict=True):
            watch.add(job.pid)
        assert old.wait(60) == -signal.SIGKILL
        with pytest.raises(subprocess.TimeoutExpired):
            new.wait(1)

        name_loan(file, "loan-9")
        assert new.wait(60) == -signal.SIGKILL
        assert unnamed.poll() is None
    finally:
        for watch in watches:
            watch.end()
        for job in jobs:
            job.kill()
            job.wait()
