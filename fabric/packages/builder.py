"""The program that finds or builds one job's environment. It runs as the job's user.

Usage: python -m gputide.fabric.packages.builder ORDER_FD RESULT_FD

The environment sees gputide's packages after its own, so pip installs only what those lack.
"""

import contextlib
import hashlib
import importlib.metadata
import importlib.util
import json
import os
import shlex
import shutil
import site
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from venv import EnvBuilder

from gputide.base.errors import HostError
from gputide.fabric.packages.cache import VenvCache
from gputide.fabric.packages.messages import BuildOrder, Built, PackageRequest
from gputide.fabric.packages.pip_output import cause, masked

# A loan's nodes and its job must agree on these, so no requirement may replace them.
_FIXED = {"ray": "Ray", "gputide": "gputide"}
# These would make pip install elsewhere, or count packages that the job's workers may not see.
_NOT_FOR_PIP = ("PYTHONPATH", "PYTHONHOME", "PIP_TARGET", "PIP_PREFIX", "PIP_ROOT", "PIP_PYTHON")
_PATH_VARIABLES = ("PIP_FIND_LINKS", "PIP_CONSTRAINT", "PIP_REQUIREMENT")
_PROJECT_FILES = ("pyproject.toml", "setup.py")
_OUTPUT_BYTES = 1_000_000
# A script that both sh and Python can read, since a #! line allows no long path and no space.
_SCRIPT = """#!/bin/sh
'''exec' {python} "$0" "$@"
' '''
import sys
from {entry.module} import {name}
if __name__ == "__main__":
    sys.exit({entry.attr}())
"""


def find_or_build(order: BuildOrder, cache: VenvCache) -> Built:
    packages = order.packages
    given = {**os.environ, **packages.env}
    env = {name: value for name, value in given.items() if name not in _NOT_FOR_PIP}
    named = [word for name in _PATH_VARIABLES for word in env.get(name, "").split()]
    paths = [*packages.requirements.paths, *(word for word in named if "://" not in word)]
    try:
        key, variables = _key(order, env, paths), _digest(packages.env)
        if not (venv := cache.take(key, variables)):
            cache.trim(order.in_use, order.taken_since_s)
            with cache.building() as venv, tempfile.TemporaryDirectory(dir=venv) as scratch:
                # pip writes in the folders that it builds, and other hosts read the same ones.
                folder = Path(scratch, "work")
                if all(Path(path).is_absolute() for path in paths):
                    folder.mkdir()
                else:
                    shutil.copytree(order.working_folder, folder, symlinks=True)
                _create(venv)
                from_source = _install(venv, packages, folder, env | {"TMPDIR": scratch})
                _add_scripts(venv)
                shutil.rmtree(scratch, ignore_errors=True)
                cache.add(venv, key, variables if from_source else None)
            cache.trim([*order.in_use, venv], order.taken_since_s)
    except HostError as error:
        return Built(problem=str(error))
    except OSError as error:
        return Built(problem=f"{error}; check that file and its disk, and submit the job again")
    return Built(venv=venv)


def _key(order: BuildOrder, env: Mapping[str, str], paths: Sequence[str]) -> str:
    """A digest of all that decides what pip installs, but for what an index offers by then."""
    requirements = order.packages.requirements
    return _digest(
        [
            requirements.model_dump(),
            None if requirements.reusable else order.packages.upload,
            [list(_contents(order.working_folder, Path(path))) for path in paths],
            {name: value for name, value in env.items() if name.startswith("PIP_")},
            [sys.version, os.path.realpath(sys.executable), _base_folders()],
            sorted(path.name for each in sys.path for path in Path(each).glob("*.*-info")),
        ]
    )


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _contents(working_folder: Path, path: Path) -> Iterator[object]:
    """What tells one state of a file or a folder from another."""
    top = working_folder / path
    if not path.is_absolute() and any((top / name).exists() for name in _PROJECT_FILES):
        top = working_folder  # Its build may read any file beside it, such as ../VERSION.
    within = os.walk(top)
    for file in sorted([top, *(Path(at, name) for at, _, names in within for name in names)]):
        if not file.is_file():
            continue
        if path.is_absolute():  # It may be a whole site's store of wheels, too large to read.
            yield str(file), file.stat().st_size, file.stat().st_ctime_ns
        else:
            with file.open("rb") as opened:
                yield str(file.relative_to(top)), hashlib.file_digest(opened, "sha256").hexdigest()


def _base_folders() -> list[str]:
    """The folders of gputide's own Python in which packages are installed, in its order."""
    folders = {*site.getsitepackages(), site.getusersitepackages()}
    # gputide may itself run in an environment that borrows another's packages.
    return [each for each in sys.path if each in folders or each.endswith("/site-packages")]


def _create(venv: Path) -> None:
    try:
        EnvBuilder(symlinks=True, with_pip=not importlib.util.find_spec("pip")).create(venv)
    except (subprocess.CalledProcessError, SystemExit):
        raise HostError(f"{sys.executable} has no pip; install pip for it") from None
    # A folder that is only named would not have its own .pth files read, as editable installs need.
    lines = (f"import site; site.addsitedir({folder!a})\n" for folder in _base_folders())
    (packages,) = venv.glob("lib/python*/site-packages")
    (packages / "zz-gputide.pth").write_text("".join(lines))


def _install(venv: Path, packages: PackageRequest, folder: Path, env: Mapping[str, str]) -> bool:
    """Runs pip in `folder`, and returns whether it built anything from source."""
    fixed = {name: importlib.metadata.version(name) for name in _FIXED}
    pins = [f"{name}=={version}" for name, version in fixed.items()]
    # They lie in the folder, as pip first looks for --find-links beside them.
    wanted, constraints = folder / ".gputide-requirements", folder / ".gputide-constraints"
    # The mark makes pip read them as UTF-8 in any locale.
    wanted.write_text("\n".join(packages.requirements.lines), "utf-8-sig")
    constraints.write_text("\n".join([*packages.requirements.constraints, *pins]), "utf-8-sig")
    report = folder.with_name("report.json")
    env = {**env, "PATH": os.pathsep.join([str(venv / "bin"), env.get("PATH", os.defpath)])}

    def failure(*arguments: str | Path) -> str | None:
        return _run([venv / "bin/python", "-P", *arguments], folder, env)

    def mask(text: str) -> str:
        lines = [*packages.requirements.lines, *packages.requirements.constraints]
        return masked(text, packages.env.values(), lines).replace(f"{folder}/", "./")

    # pip's own cache would hand one job the wheel that another built with other variables.
    options = ["--no-cache-dir", "--no-user", "--no-input", "--disable-pip-version-check"]
    files = ["--requirement", wanted, "--constraint", constraints, "--report", report]
    if output := failure("-m", "pip", "install", *options, *map(str, files)):
        print(mask(output), flush=True)
        said = cause(output, mask)
        for name, version in fixed.items():
            if f"(constraint) {name}==" in output:
                raise HostError(
                    f"they would replace {_FIXED[name]} {version}, which a job must share with "
                    f"its site ({said}); take {name} out of the requirements, or allow {version}"
                )
        raise HostError(f"pip said: {said}; mend that, and submit the job again")
    if output := failure("-c", "import ray"):
        raise HostError(
            f"Ray cannot be imported beside them ({cause(output, mask)}); allow the versions that "
            f"Ray {fixed['ray']} needs"
        )
    installed = json.loads(report.read_bytes())["install"] if report.exists() else []
    return any(not each["download_info"]["url"].endswith(".whl") for each in installed)


def _run(command: Sequence[str | Path], folder: Path, env: Mapping[str, str]) -> str | None:
    """None if the command succeeds, or else the end of its output."""
    with tempfile.TemporaryFile(dir=folder.parent) as output:
        ended = subprocess.run(command, cwd=folder, env=env, stdout=output, stderr=output)
        if not ended.returncode:
            return None
        output.seek(max(0, output.seek(0, os.SEEK_END) - _OUTPUT_BYTES))
        return output.read().decode(errors="replace") or f"it exited with {ended.returncode}"


def _add_scripts(venv: Path) -> None:
    """Adds gputide's commands, such as `torchrun`. Their own scripts would start its Python."""
    python = shlex.quote(str(venv / "bin/python"))
    for entry in importlib.metadata.entry_points(group="console_scripts"):
        if entry.attr and not (script := venv / "bin" / entry.name).exists():
            name = entry.attr.partition(".")[0]
            script.write_text(_SCRIPT.format(python=python, entry=entry, name=name))
            script.chmod(0o755)


if __name__ == "__main__":
    os.nice(19)  # Its autogroup has the lowest share too, but a container may have none.
    # When memory runs out, the kernel is to kill a compiler before anything that serves.
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    with os.fdopen(int(sys.argv[1]), "rb") as given, os.fdopen(int(sys.argv[2]), "wb") as result:
        order = BuildOrder.model_validate_json(given.read())
        result.write(find_or_build(order, VenvCache(order.cache)).model_dump_json().encode())
