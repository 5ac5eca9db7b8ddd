"""Requirements files as people write and save them, and their way to a host."""

import io
import re

import pytest

from gputide.base.errors import UsageError
from gputide.cli.packing import pack, packed_names
from gputide.cli.requirements import read_requirements

COMMIT = "0123456789" * 4


@pytest.fixture
def folder(tmp_path):
    for name in ("wheels/x.whl", "my lib/setup.py", "dist/y.whl", "deps/local/z.whl"):
        (path := tmp_path / "work" / name).parent.mkdir(parents=True)
        path.touch()
    (tmp_path / "work/.gitignore").write_text("dist/\n")
    return tmp_path / "work"


@pytest.fixture
def read(folder):
    def with_content(content, name="requirements.txt", **env):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        pack(folder, archive := io.BytesIO())
        return read_requirements(folder / name, folder, packed_names(archive), env)

    return with_content


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_it_reads_the_same_however_it_was_saved(read, encoding, end):
    text = "einops==0.8 \\\n  --hash=sha256:00\n\n# Für Zoë\n\ttimm>=1\xa0 # why\n--pre"
    found = read(text.replace("\n", end).encode(encoding))
    assert found.lines == ["einops==0.8   --hash=sha256:00", "timm>=1", "--pre"]


def test_included_files_may_lie_anywhere(read, folder):
    (folder.parent / "base.txt").write_text("einops\n-c pins.txt\n", "utf-16")
    (folder.parent / "pins.txt").write_text("einops<1\n")
    found = read("-r ../../base.txt\n-flocal\ntimm", "deps/train.txt")
    assert found.lines == ["einops", "--find-links ./deps/local", "timm"]
    assert (found.constraints, found.paths) == (["einops<1"], ["deps/local"])


@pytest.mark.parametrize(
    ("line", "sent", "path"),
    [
        (".", ".", "."),
        ("-e .[dev]", ".[dev]", "."),
        ('--editable="my lib"', "./my lib", "my lib"),
        (
            "wheels/x.whl ; os_name == 'posix'",
            "./wheels/x.whl ; os_name == 'posix'",
            "wheels/x.whl",
        ),
        ("x[a] @ file://FOLDER/wheels/x.whl", "./wheels/x.whl[a]", "wheels/x.whl"),
        ("--no-index --find-links=FOLDER/wheels", "--no-index --find-links ./wheels", "wheels"),
        ("/srv/wheels/x.whl", "/srv/wheels/x.whl", "/srv/wheels/x.whl"),
        ("x @ file:///srv/x.whl#sha256=0", "x @ file:///srv/x.whl#sha256=0", "/srv/x.whl"),
    ],
)
def test_a_path_is_the_working_folders_or_else_the_hosts(read, folder, line, sent, path):
    found = read(line.replace("FOLDER", str(folder)))
    assert (found.lines, found.paths) == ([sent], [path])


@pytest.mark.parametrize(
    ("line", "reusable"),
    [
        ("-i https://127.0.0.1/simple", True),
        (f"x @ git+https://127.0.0.1/x.git@{COMMIT}", True),
        ("-e git+https://127.0.0.1/x.git@main#egg=x", False),
        ("https://127.0.0.1/x.whl#sha256=00", True),
        ("x@https://127.0.0.1/x.whl", False),
        ("-c https://127.0.0.1/pins.txt", False),
    ],
)
def test_what_may_change_unseen_is_built_for_each_job(read, line, reusable):
    found = read(line)
    assert found.lines[0].endswith(line.split()[-1])
    assert (found.paths, found.reusable) == ([], reusable)


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("numpy=1.26=py311_0", "'numpy=1.26=py311_0' is not a requirement"),
        ("./dist/y.whl", "dist/y.whl is left out of the job's folder; if .gitignore names it"),
        ("-e ../lib", "../lib is outside the working folder"),
        ("-f nowhere", "has no nowhere"),
        ("-r absent.txt", "there is no file"),
        ("-r requirements.txt", "includes itself"),
        ("--no-deps", "'--no-deps' is no option"),
        ("-i", "--index-url needs a value"),
        ("-i https://${TOKEN}@127.0.0.1", "add `--env TOKEN`"),
    ],
)
def test_a_bad_line_is_refused_with_its_number(read, line, problem):
    with pytest.raises(UsageError, match=f"requirements.txt, line 3: .*{re.escape(problem)}"):
        read(f"einops\n\n{line}\n")


def test_requirements_reach_a_host_and_no_reply_or_journal(remote, world, folder):
    (folder / "r.txt").write_text("-i https://me:in-the-file@127.0.0.1/${KEY}\neinops\n")
    world.order("freeze")
    options = ["--working-dir", folder, "--requirements", folder / "r.txt", "--env", "KEY=a-value"]
    said = remote("jobs", "submit", *options, "--json", "--", "train").output
    world.workspaces.prepare(job := world.jobs.get("job-1"))

    packages = world.workspaces.listings([job.id])[job.id].packages
    index = "--index-url https://me:in-the-file@127.0.0.1/a-value"
    assert (packages.requirements.lines, packages.env) == ([index, "einops"], {"KEY": "a-value"})
    said += remote("jobs", "show", job.id).output
    assert re.search(r"Requirements +\S+/r.txt", said)
    said += str(world.database.read("SELECT * FROM jobs")) + str(world.reasons()) + repr(packages)
    assert not re.search("in-the-file|a-value", said)
    (stored,) = world.state.uploads.glob("*.json")
    assert stored.stat().st_mode & 0o077 == 0

    remote("jobs", "cancel", job.id)
    world.workspaces.sweep([job], [])
    assert not list(world.state.uploads.iterdir())


def test_a_job_whose_requirements_are_lost_never_runs_without_them(remote, world, folder):
    (folder / "r.txt").write_text("einops")
    remote("jobs", "submit", "--working-dir", folder, "--requirements", folder / "r.txt", "train")
    next(world.state.uploads.glob("*.json")).unlink()
    world.run_until(lambda: world.jobs.get("job-1").finished)
    assert "its requirements are lost" in world.jobs.get("job-1").reason
