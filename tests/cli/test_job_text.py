"""How `jobs show` and `jobs list` say where jobs run."""

import re
from datetime import UTC, datetime

import pytest

from gputide.api.jobs import Job
from gputide.cli.jobs import job_details, jobs_table


def job(**fields):
    usual = {"id": "job-1", "state": "running", "reason": "started", "command": ["train"]}
    sizes = {"min_gpus": 1, "max_gpus": 4, "gpus": 4}
    return Job(**usual | sizes | fields, submitted=datetime(2026, 1, 1, tzinfo=UTC))


def rows(text):
    return [re.split(" {2,}", line) for line in text.splitlines()]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"hosts": ["a"]}, {"Host": "a", "Transport": None}),
        ({"hosts": ["a", "b"], "transport": "rdma"}, {"Hosts": "a, b", "Transport": "RDMA"}),
        ({"hosts": ["a", "b"], "transport": "sockets"}, {"Transport": "sockets"}),
        ({"hosts": ["a", "b"]}, {"Transport": "not known: NCCL has named none"}),
        ({"min_gpus": 0, "max_gpus": 0, "gpus": 0}, {"GPUs": "none: it runs on the CPU"}),
    ],
)
def test_show_says_where_a_job_runs(fields, expected):
    shown = dict(rows(job_details(job(**fields))))
    assert {label: shown.get(label) for label in expected} == expected


def test_list_has_one_short_line_for_each_job():
    found = [
        job(hosts=["a"], command=["python", "-c", "step()\n" * 100]),
        job(hosts=list("abcdefgh")),
        job(hosts=["a"], state="queued", gpus=0),
        job(hosts=["a"], min_gpus=0, max_gpus=0, gpus=0, command=None),
    ]
    text = jobs_table(found)
    where = [["GPUS", "HOSTS"], ["4", "a"], ["4", "a +7"], ["1:4", "-"], ["CPU", "a"]]
    assert [row[2:4] for row in rows(text)] == where
    assert max(map(len, text.splitlines())) < 140
