"""Packages that tests make themselves, so that pip needs no index."""

import shutil
import zipfile

# A build backend that needs nothing installed. The module holds the variable FLAVOUR.
_BACKEND = """
import os, pathlib
from wheels import make_wheel

def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    exec(pathlib.Path("build_step.py").read_text())
    code = f"FLAVOUR = {os.getenv('FLAVOUR')!r}"
    return make_wheel(pathlib.Path(wheel_directory), "project", code=code).name
"""


def make_wheel(folder, name, version="1.0", code="", requires=()):
    folder.mkdir(parents=True, exist_ok=True)
    info = f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
    files = {
        f"{name}/__init__.py": code,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{each},,\n" for each in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(path := folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for each, content in files.items():
            wheel.writestr(zipfile.ZipInfo(each), content)
    return path


def make_project(folder, build_step=""):
    """The source of the package `project`, whose build runs `build_step`."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    (folder / "backend.py").write_text(_BACKEND)
    (folder / "build_step.py").write_text(build_step)
    shutil.copy(__file__, folder / "wheels.py")
