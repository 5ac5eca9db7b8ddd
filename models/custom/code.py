"""A snapshot of a model's source files, which runs without touching any other module's name."""

import builtins
import hashlib
import importlib
import json
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_loader
from types import ModuleType
from typing import Any

from gputide.models.errors import BadDataError
from gputide.models.records import RecordFile

CODE_FILE = "code.json"
_PREFIX = "_gputide_model_"


@dataclass(frozen=True)
class ModelCode:
    """`files` maps paths such as `models/layers.py` to their text, and holds `entry`."""

    entry: str
    class_name: str
    files: dict[str, str]

    def __str__(self) -> str:
        return f"{self.entry}:{self.class_name}"

    @cached_property
    def digest(self) -> str:
        """Changes with any edit to the code."""
        content = json.dumps([self.entry, self.class_name, self.files], sort_keys=True)
        return hashlib.sha256(content.encode()).hexdigest()

    def run(self) -> ModuleType:
        """Imports the entry into a package of its own, so that versions of it can coexist."""
        package = _PREFIX + self.digest[:16]
        _FINDER.snapshots.setdefault(package, _Snapshot(package, self.files))
        if _FINDER not in sys.meta_path:
            sys.meta_path.insert(0, _FINDER)
        with blaming(f"Importing {self.entry}"):
            return importlib.import_module(f"{package}.{module_name(self.entry)}")


CODE = RecordFile(ModelCode, 1)


def module_name(path: str) -> str:
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


@contextmanager
def blaming(action: str) -> Iterator[None]:
    """Turns whatever the user's code raises into one line that points into their file."""
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [frame for frame in frames if frame.filename.startswith(_PREFIX)]
        where = "".join(
            f" at {frame.filename.partition('/')[2]}, line {frame.lineno}" for frame in theirs[-1:]
        )
        advice = (
            "Install that package on every host"
            if isinstance(error, ModuleNotFoundError)
            else "docs/own-model.md has the interface"
        )
        raise BadDataError(
            f"{action} failed{where}: {type(error).__name__}: {str(error).rstrip('.')}. {advice}."
        ) from error


class _Snapshot(SourceLoader):
    """Loads the files as modules of `package`, where their imports of each other stay."""

    def __init__(self, package: str, files: Mapping[str, str]) -> None:
        self._package = package
        self._texts = {f"{package}/{path}": text for path, text in files.items()}
        folders = {path[:n] for path in self._texts for n, c in enumerate(path) if c == "/"}
        self._texts = {f"{folder}/__init__.py": "" for folder in folders} | self._texts
        self.paths = {module_name(path): path for path in self._texts}

    def get_filename(self, fullname: str | None = None) -> str:
        return self.paths[fullname or self._package]

    def get_data(self, path: str) -> bytes:
        return self._texts[path].encode()

    def get_source(self, fullname: str) -> str:
        return self._texts[self.paths[fullname]]

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
        path = self.paths[module.__name__]
        exec(compile(self._texts[path], path, "exec", dont_inherit=True), vars(module))

    def _import(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> ModuleType:
        top = f"{self._package}.{name.partition('.')[0]}"
        if level or top not in self.paths:
            return __import__(name, globals, locals, fromlist, level)
        module = __import__(f"{self._package}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[top]


class _Finder(MetaPathFinder):
    def __init__(self) -> None:
        self.snapshots: dict[str, _Snapshot] = {}

    def find_spec(self, fullname: str, *_: object) -> ModuleSpec | None:
        snapshot = self.snapshots.get(fullname.partition(".")[0])
        if snapshot is None or fullname not in snapshot.paths:
            return None
        spec = spec_from_loader(fullname, snapshot)
        if spec and spec.submodule_search_locations:
            spec.submodule_search_locations = []  # Nothing of it is on disk.
        return spec


_FINDER = _Finder()
