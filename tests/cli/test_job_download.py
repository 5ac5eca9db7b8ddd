"""`jobs download`, from a running site and from the folder of one that is down."""

import asyncio
import contextlib
import json
import os
import threading

import pytest
from pydantic import ValidationError

from gputide.admin import run_files
from gputide.admin.offline import StoredSite
from gputide.admin.routes import jobs as job_routes
from gputide.api.jobs import RunListing, Submission
from gputide.cli.downloading import download_run
from gputide.config.state import StateFolder
from gputide.controller.jobs.queue import JobQueue
from gputide.controller.journal.database import open_database
from gputide.controller.journal.entries import Journal
from tests.fabric.route_walk import VIEWER_TOKEN, bearer, client_of

WEIGHTS = os.urandom(2_500_000)


def fill(run):
    (run / "step 2").mkdir(parents=True)
    (run / "empty").mkdir()
    (run / "step 2/wéights #1.pt").write_bytes(WEIGHTS)
    (run / "train.log").write_text("loss 1\n")
    return run


@pytest.fixture
def stored(state_dir):
    """The run folder of job-1, on a site that is down."""
    (state := StateFolder(state_dir)).create()
    with contextlib.closing(open_database(state.journal)) as database:
        JobQueue(database, Journal(database)).submit(Submission(command=["train"]), 1)
    return fill(state.jobs / "job-1/run")


@pytest.fixture
def served(world):
    world.order("freeze")
    return fill(world.state.jobs / world.submit() / "run")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "new" / "out"


@pytest.mark.parametrize(("command", "folder"), [("gputide", "stored"), ("remote", "served")])
def test_it_copies_the_run_folder_and_nothing_that_lies_outside(request, command, folder, out):
    run = request.getfixturevalue(folder)
    (run.parent / "private").write_text("not the job's")
    (run / "latest").symlink_to(run / "step 2")
    (run / "file").symlink_to("../private")
    (run / "folder").symlink_to(run.parent)
    os.mkfifo(run / "pipe")
    (run / os.fsdecode(b"caf\xe9")).touch()

    ran = request.getfixturevalue(command)("jobs", "download", "job-1", out, "--json")
    said = json.loads(ran.stdout)
    assert sorted(path.name for path in out.iterdir()) == ["empty", "latest", "step 2", "train.log"]
    assert (out / "latest/wéights #1.pt").read_bytes() == WEIGHTS
    assert str((out / "latest").readlink()) == "step 2"
    assert (len(said["files"]), said["size_bytes"], said["changed"]) == (3, 2_500_007, [])
    assert sorted(said["left_out"]) == ["caf\ufffd", "file", "folder", "pipe"]
    assert "special files: pipe" in ran.stderr


def test_a_second_download_resumes_and_replaces_nothing_unasked(gputide, stored, out):
    gputide("jobs", "download", "job-1", out)
    before = (out / "step 2/wéights #1.pt").stat().st_ino
    (stored / "new").write_text("new")
    (stored / "train.log").write_text("loss 1\nloss 0\n")

    refused = gputide("jobs", "download", "job-1", out)
    assert (refused.exit_code, (out / "new").exists()) == (2, False)
    assert "train.log is there already, and differs from the job's" in refused.stderr

    assert "has 3 files" in gputide("jobs", "download", "job-1", out, "--overwrite").stdout
    assert (out / "train.log").read_text() == "loss 1\nloss 0\n"
    assert (out / "step 2/wéights #1.pt").stat().st_ino == before


def test_nothing_is_written_through_a_link_in_the_users_folder(gputide, stored, out, tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    out.mkdir(parents=True)
    (out / "step 2").symlink_to(elsewhere)
    refused = gputide("jobs", "download", "job-1", out, "--overwrite")
    assert "step 2 is in the way of a folder" in refused.stderr

    (out / "step 2").unlink()
    (out / "train.log").symlink_to(elsewhere / "log")
    assert gputide("jobs", "download", "job-1", out, "--overwrite").exit_code == 0
    assert not list(elsewhere.iterdir())


@pytest.mark.parametrize("name", ["../x", "/x", "a/../../x", ""])
def test_a_listing_cannot_name_a_place_outside(name):
    for listing in ({"files": {name: (1, 1)}}, {"folders": [name]}, {"links": {"a": name}}):
        with pytest.raises(ValidationError):
            RunListing(**listing)


def test_what_a_job_writes_meanwhile_is_named(stored, state_dir, out):
    class BusySite(StoredSite):
        def run_file(self, job_id, name):
            (stored / "step 2/wéights #1.pt").unlink(missing_ok=True)
            (stored / "train.log").write_text("loss 1\nloss 0\n")
            return super().run_file(job_id, name)

    done = download_run(BusySite(StateFolder(state_dir)), "job-1", out, overwrite=False)
    assert (done.files, done.changed) == (["train.log"], ["step 2/wéights #1.pt", "train.log"])


def test_a_file_is_read_in_pieces_and_only_as_far_as_it_went(stored):
    with run_files.open_run_file(stored, "step 2/wéights #1.pt") as file:
        pieces = run_files.pieces_of(file)
        first = next(pieces)
        with (stored / "step 2/wéights #1.pt").open("ab") as growing:
            growing.write(b"more")
        assert len(first) < len(WEIGHTS)
        assert first + b"".join(pieces) == WEIGHTS


def test_the_api_hands_out_no_file_through_a_link_nor_to_a_viewer(served, call):
    def status(path, **options):
        return call("GET", "/api/v1/jobs/job-1/file", params={"path": path}, **options).status_code

    (served.parent / "private").write_text("not the job's")
    (served / "file").symlink_to("../private")
    (served / "folder").symlink_to("..")
    paths = ["train.log", "file", "folder/private", "../private", "empty"]
    assert list(map(status, paths)) == [200, 404, 404, 400, 404]
    assert status("train.log", headers=bearer(VIEWER_TOKEN)) == 403


def test_the_controller_answers_while_the_folder_hangs(served, admin_app, monkeypatch):
    hanging, mended = threading.Event(), threading.Event()
    waits = []

    def hang(run):
        hanging.set()
        waits.append(mended.wait(60))
        return RunListing()

    monkeypatch.setattr(job_routes, "list_run", hang)

    async def ask():
        http = client_of(admin_app)
        listing = asyncio.create_task(http.get("/api/v1/jobs/job-1/files"))
        while not hanging.is_set():
            await asyncio.sleep(0)
        reply = await http.get("/api/v1/jobs/job-1")
        mended.set()
        return reply.status_code, (await listing).status_code

    # On a real loop, as the world's waits for its threads.
    assert (asyncio.run(ask()), waits) == ((200, 200), [True])
