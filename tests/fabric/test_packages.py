"""Jobs' own packages, built by the real builder and the real pip from wheels made here."""

import functools
import hashlib
import importlib.metadata
import itertools
import os
import subprocess
import threading
import time

import psutil
import pytest

from gputide.base.logs.log import Limits, Log
from gputide.fabric.packages.builds import BuilderProcess, Builds
from gputide.fabric.packages.messages import Built, PackageRequest, Requirements
from gputide.fabric.staging.copies import JobNeeds
from gputide.fabric.staging.stager import Stager
from tests.fabric.wheels import make_project, make_wheel

pytestmark = pytest.mark.slow
RAY = importlib.metadata.version("ray")
_uploads = itertools.count()


def request(*lines, paths=(), env=None, reusable=True):
    requirements = Requirements(lines=lines, paths=paths, reusable=reusable)
    return PackageRequest(requirements=requirements, upload=str(next(_uploads)), env=env or {})


class Rig:
    """A host on which pip has no index, and whose every job has the folder `code`."""

    def __init__(self, root):
        self.root, self.cache, self.code = root, root / "cache", root / "jobs/job-1/code"
        self.code.mkdir(parents=True)
        self.log = Log(root / "packages.log", Limits(10**6, 1), "builder", "host-1")
        self.start_agent()

    def start_agent(self, builder=None, **options):
        env = {name: value for name, value in os.environ.items() if not name.startswith("PIP_")}
        env |= {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1"}
        builder = builder or BuilderProcess(self.log, env, **options)
        builds = Builds("host-1", self.root / "jobs", self.cache, builder)
        self.stager = Stager(self.root / "jobs", [], None, builds=builds)

    def look(self, packages):
        return self.stager.keep({"job-1": JobNeeds(data={}, packages=packages)}).copies["job-1"]

    def build(self, packages):
        while (copy := self.look(packages)).state == "copying":
            time.sleep(0.05)
        return copy

    def venv(self, packages):
        copy = self.build(packages)
        assert (copy.state, copy.problem) == ("ready", None)
        return copy.venv

    def problem(self, packages):
        copy = self.build(packages)
        assert (copy.state, copy.venv, list(self.cache.glob("venv-*"))) == ("failed", None, [])
        return copy.problem


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path / "a site")


def printed(venv, code):
    command = [venv / "bin/python", "-c", code]
    return subprocess.check_output(command, text=True, cwd="/").strip()


def test_a_job_gets_its_own_packages_first_and_then_gputides(rig):
    make_wheel(rig.code / "wheels", "mine", code="X = 1", requires=["torch", "ray"])
    make_wheel(rig.code / "wheels", "pathspec", "99")
    asked = functools.partial(request, "-f ./wheels", "mine", "pathspec==99", paths=["wheels"])
    venv = rig.venv(asked())

    installed = sorted(path.name for path in venv.glob("lib/*/site-packages/*.dist-info"))
    assert installed == ["mine-1.0.dist-info", "pathspec-99.dist-info"]
    seen = "import mine, gputide, pathspec; print(mine.X, pathspec.__file__, gputide.__file__)"
    assert printed(venv, seen).startswith(f"1 {venv}/")
    assert printed(venv, seen).endswith(importlib.import_module("gputide").__file__)
    assert str(venv / "bin/python") in (venv / "bin/torchrun").read_text()
    # gputide's own command needs the real pathspec, so this shows which Python it starts.
    shadowed = subprocess.run([venv / "bin/gputide", "--version"], capture_output=True, text=True)
    assert f"from 'pathspec' ({venv}/" in shadowed.stderr

    rig.start_agent()
    assert rig.venv(asked(env={"LEARNING_RATE": "0.1"})) == venv

    make_wheel(rig.code / "wheels", "mine", code="X = 2")
    rebuilt = rig.venv(asked())
    assert printed(rebuilt, "import mine; print(mine.X)") == "2"


def test_a_build_from_source_is_shared_only_with_the_same_variables(rig):
    make_project(rig.code, "open('litter', 'w')")
    mint, plum = ({"paths": ["."], "env": {"FLAVOUR": each}} for each in ("mint", "plum"))
    venvs = [rig.venv(request(".", **given)) for given in (mint, plum, mint)]
    flavours = [printed(venv, "import project; print(project.FLAVOUR)") for venv in venvs]
    assert (flavours, venvs[2]) == (["mint", "plum", "mint"], venvs[0])
    assert not (rig.code / "litter").exists()


def test_hashes_and_the_jobs_own_index_settings_apply(rig):
    digest = hashlib.sha256(make_wheel(rig.root.parent / "wheels", "mine").read_bytes()).hexdigest()
    env = {"PIP_FIND_LINKS": str(rig.root.parent / "wheels")}
    assert digest in rig.problem(request(f"mine==1.0 --hash=sha256:{'0' * 64}", env=env))
    venv = rig.venv(request(f"mine==1.0 --hash=sha256:{digest}", env=env))
    assert printed(venv, "import mine; print(mine.__name__)") == "mine"


@pytest.mark.parametrize("line", ["old", "./ray-2.0-py3-none-any.whl"])
def test_another_ray_is_refused(rig, line):
    make_wheel(rig.code, "ray", "2.0")
    make_wheel(rig.code, "old", requires=["ray<2.1"])
    problem = rig.problem(request("--find-links .", line, paths=["."]))
    assert problem.startswith("its packages could not be built on host-1: they would replace")
    assert f"Ray {RAY}" in problem


def test_packages_that_break_ray_fail_before_any_loan(rig):
    wheel = make_wheel(rig.code, "msgpack", "99", code="raise ImportError('too new')")
    problem = rig.problem(request(f"./{wheel.name}", paths=[wheel.name]))
    assert "Ray cannot be imported beside them (ImportError: too new" in problem


def test_a_failure_has_pips_cause_and_no_secret(rig):
    assert "No matching distribution found for absent==3" in rig.problem(request("absent==3"))

    make_project(rig.code, "raise KeyError('no login ' + os.environ['TOKEN'])")
    env = {"TOKEN": "first-secret", "LOG_LEVEL": "error"}
    problem = rig.problem(request(".", paths=["."], env=env))
    assert "KeyError: 'no login ***'" in problem
    assert "no login" in rig.log.path.read_text()
    assert "first-secret" not in problem + rig.log.path.read_text()


def test_a_build_ends_at_its_time_limit(rig):
    make_project(rig.code, "import time; time.sleep(600)")
    rig.start_agent(limit_s=0.5)
    copy = rig.build(request(".", paths=["."]))
    assert copy.state == "failed"
    assert "pip had not finished after 0.5 s" in copy.problem


def test_a_build_runs_at_low_priority_and_ends_when_its_job_does(rig):
    note = rig.root / "pid"
    tell = f"pathlib.Path({str(note)!r}).write_text(str(os.getpid()))"
    make_project(rig.code, f"{tell}; import time; time.sleep(600)")
    packages = request(".", paths=["."])
    while not (note.exists() and note.read_text()):
        assert rig.look(packages).problem == "its packages are being built"
        time.sleep(0.05)
    backend = psutil.Process(int(note.read_text()))
    assert backend.nice() == 19

    rig.stager.keep({})
    backend.wait(60)
    (half_built,) = rig.cache.glob("venv-*")
    make_project(rig.code)
    assert rig.venv(request(".", paths=["."])) != half_built
    assert not half_built.exists()


def test_a_job_keeps_its_build_while_its_data_is_exported_anew(rig):
    orders = []

    def builder(order, unwanted):
        orders.append(order)
        (venv := order.cache / f"venv-{len(orders)}").mkdir(parents=True)
        (venv / "built.json").touch()
        return Built(venv=venv)

    rig.start_agent(builder)
    venv = rig.venv(packages := request("mine"))
    rig.stager.keep({})
    assert rig.look(packages).venv == venv
    (venv / "built.json").unlink()
    assert rig.venv(packages).name == "venv-2"


def test_a_slow_build_holds_up_no_other_job(rig):
    finish = threading.Event()

    def builder(order, unwanted):
        if order.packages.requirements.lines == ["slow"]:
            finish.wait(60)
        return Built(problem="pip said no")

    rig.start_agent(builder)
    wanted = {name: JobNeeds(data={}, packages=request(name)) for name in ("slow", "quick")}
    wanted["plain"] = JobNeeds(data={})
    while (copies := rig.stager.keep(wanted).copies)["quick"].state == "copying":
        time.sleep(0.01)
    finish.set()
    assert [copy.state for copy in copies.values()] == ["copying", "failed", "ready"]
