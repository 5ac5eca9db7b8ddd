"""Which environments a host keeps, and what a failed build may say."""

import math
import os
import subprocess
import sys

import pytest

from gputide.fabric.packages.cache import RECORD, VenvCache
from gputide.fabric.packages.pip_output import cause, masked


def add(cache, key, taken_s=0, size=1):
    with cache.building() as venv:
        (packages := venv / "lib/python3/site-packages").mkdir(parents=True)
        (packages / "mine.py").write_text("#" * size)
        cache.add(venv, key, None)
    os.utime(venv / RECORD, (taken_s, taken_s))
    return venv


def kept(cache):
    return set(cache.folder.glob("venv-*"))


@pytest.mark.parametrize("bound", [{"most": 2}, {"most_bytes": 250}])
def test_the_least_recently_taken_go_first(tmp_path, bound):
    cache = VenvCache(tmp_path, **bound)
    first, _, third = (add(cache, key, taken_s=n, size=100) for n, key in enumerate("abc"))
    assert cache.take("a", "") == first
    cache.trim([], math.inf)
    assert kept(cache) == {first, third}


def test_none_goes_that_a_job_waits_for_has_just_taken_or_runs_in(tmp_path):
    cache = VenvCache(tmp_path, most=0)
    wanted, taken, running, _ = (
        add(cache, "a"),
        add(cache, "b", 100),
        *(add(cache, k) for k in "cd"),
    )
    command = [sys.executable, "-c", "print(flush=True); input()"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env={**os.environ, "PATH": f"{running}/bin"}, **pipes) as job:
        job.stdout.readline()
        cache.trim([wanted], taken_since_s=100)
        job.communicate(b"\n")
    assert kept(cache) == {wanted, taken, running}


def test_a_half_built_one_is_never_taken_and_goes_once_its_builder_has(tmp_path):
    cache = VenvCache(tmp_path)
    (add(cache, "a") / RECORD).write_text('{"key": "a", "varia')
    assert cache.take("a", "") is None
    with cache.building() as under_way:
        cache.trim([], math.inf)
        assert kept(cache) == {under_way}
    assert not kept(cache)


def test_one_in_which_a_job_ran_pip_is_not_handed_to_the_next(tmp_path):
    cache = VenvCache(tmp_path)
    packages = add(cache, "a") / "lib/python3/site-packages"
    (packages / "__pycache__").mkdir()
    assert cache.take("a", "")
    (packages / "extra-1.0.dist-info").mkdir()
    assert cache.take("a", "") is None


@pytest.mark.parametrize(
    "url",
    [
        "https://me:s3cret%2Ftoken@127.0.0.1/simple",
        "https://s3cret%2Ftoken@127.0.0.1/simple",
        "https://127.0.0.1/s3cret%2Ftoken/simple",
        "git+https://127.0.0.1/a.git?token=s3cret%2Ftoken",
    ],
)
def test_a_secret_in_a_url_is_masked_wherever_it_is_printed(url):
    said = f"no {url} as s3cret/token or s3cret%2Ftoken"
    for values, lines in [([url], []), ([], [f"--index-url {url}"])]:
        assert masked(said, values, lines).endswith("https://127.0.0.1/*** as *** or ***")


def test_an_index_that_cannot_be_reached_does_not_read_like_a_missing_package():
    output = (
        "WARNING: Retrying (Retry(total=0)) after connection broken by 'NewConnectionError("
        "'[Errno 111] Connection refused')': /the-hosts-token/simple/mine/\n"
        "ERROR: No matching distribution found for mine\n"
    )
    assert cause(output, str) == (
        "No matching distribution found for mine; a connection failed: "
        "NewConnectionError('[Errno 111] Connection refused')"
    )
