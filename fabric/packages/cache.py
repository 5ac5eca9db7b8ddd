"""A host's built environments. Only builders change it, as the user whose jobs run in them.

Each has a folder of its own for good, as a virtual environment cannot be moved. It counts only
once its record is in it, which is written last.
"""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil
from pydantic import BaseModel

from gputide.base.files import sync_directory, write_atomically
from gputide.base.locks import file_lock, file_lock_if_free

# Its time is when a job last took the environment.
RECORD = "built.json"
_BUILDING = "building.lock"


class _Record(BaseModel):
    """An environment whose record cannot be read is built again, so this needs no version."""

    key: str
    # A digest of the job's variables, if a package was built from source and so could read them.
    variables: str | None
    # What was installed. A job that runs pip itself changes that, and the next must not get it.
    installed: list[str]
    size_bytes: int


@dataclass(frozen=True)
class VenvCache:
    folder: Path
    most: int = 10
    most_bytes: int = 30 * 10**9

    def take(self, key: str, variables: str) -> Path | None:
        """The environment that was built for this key, if it is still as it was built."""
        with self._turn():
            for venv, record in self._built().items():
                fits = record.key == key and record.variables in (None, variables)
                if fits and record.installed == _installed(venv):
                    (venv / RECORD).touch()
                    return venv
        return None

    @contextlib.contextmanager
    def building(self) -> Iterator[Path]:
        """A new folder. It is removed on leaving, unless it has been added."""
        with contextlib.ExitStack() as held:
            with self._turn():
                venv = Path(tempfile.mkdtemp(prefix="venv-", dir=self.folder))
                held.enter_context(file_lock(venv / _BUILDING))
            try:
                yield venv
            finally:
                if not (venv / RECORD).exists():
                    shutil.rmtree(venv, ignore_errors=True)

    def add(self, venv: Path, key: str, variables: str | None) -> None:
        """Records a finished environment, once no power cut can damage it."""
        size = 0
        for parent, _, names in os.walk(venv):
            for path in (Path(parent, name) for name in names):
                if not path.is_symlink():
                    with path.open("rb") as file:
                        os.fsync(file)
                        size += file.seek(0, os.SEEK_END)
            sync_directory(Path(parent))
        record = _Record(key=key, variables=variables, installed=_installed(venv), size_bytes=size)
        write_atomically(venv / RECORD, record.model_dump_json().encode())

    def trim(self, in_use: Collection[Path], taken_since_s: float) -> None:
        """Removes what killed builders left, and the least recently used beyond the bounds."""
        with self._turn():
            built = self._built()
            count, size = len(built), sum(record.size_bytes for record in built.values())
            taken_s = {venv: (venv / RECORD).stat().st_mtime for venv in built}
            for venv in sorted(built, key=taken_s.__getitem__):
                over = count > self.most or size > self.most_bytes
                needed = venv in in_use or taken_s[venv] >= taken_since_s
                if over and not needed and not _runs(venv):
                    (venv / RECORD).unlink()
                    count, size = count - 1, size - built.pop(venv).size_bytes
            for venv in set(self.folder.glob("venv-*")) - built.keys() - set(in_use):
                # Its builder may have finished, or given up and removed it, since the listing.
                with contextlib.suppress(OSError), file_lock_if_free(venv / _BUILDING) as free:
                    if free and not _record_of(venv):
                        shutil.rmtree(venv)

    def _turn(self) -> contextlib.AbstractContextManager[None]:
        return file_lock(self.folder / "cache.lock")

    def _built(self) -> dict[Path, _Record]:
        return {venv: record for venv in self.folder.glob("venv-*") if (record := _record_of(venv))}


def _record_of(venv: Path) -> _Record | None:
    try:
        return _Record.model_validate_json((venv / RECORD).read_bytes())
    except (OSError, ValueError):
        return None


def _installed(venv: Path) -> list[str]:
    names = (path.name for path in venv.glob("lib/python*/site-packages/*"))
    return sorted(name for name in names if name != "__pycache__")


def _runs(venv: Path) -> bool:
    """Whether a process uses it. A job outlives its controller, which may not have asked again."""
    for process in psutil.process_iter(["cmdline", "environ"]):
        words = [*(process.info["cmdline"] or ()), *(process.info["environ"] or {}).values()]
        if any(f"{venv}/" in word for word in words):
            return True
    return False
