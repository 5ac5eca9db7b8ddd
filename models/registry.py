"""A folder of model versions, which never change once added, and a pointer to the live one."""

import hashlib
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from gputide.models.errors import ModelsError
from gputide.models.events.locks import file_lock
from gputide.models.model_info import ModelFacts, ModelInfo
from gputide.models.records import RecordFile, sync_directory, write_atomically

__all__ = ["ModelInfo", "Registry"]

FORMAT = 1
_VERSION = re.compile(r"v[1-9][0-9]*")


@dataclass(frozen=True)
class _Live:
    version: str


_INFO_FILE = RecordFile(ModelInfo, FORMAT)
_LIVE_FILE = RecordFile(_Live, FORMAT)


class Registry:
    """Writers take a lock; readers need none, as every change is one rename."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def live_version(self) -> str | None:
        live = _LIVE_FILE.read(self.directory / "live.json")
        return live.version if live else None

    def versions(self) -> list[str]:
        """Oldest first."""
        names = (path.name for path in self.directory.glob("v*"))
        return sorted(filter(_VERSION.fullmatch, names), key=_number)

    def info(self, version: str) -> ModelInfo:
        path = self.directory / version / "model.json"
        if _VERSION.fullmatch(version) and (info := _INFO_FILE.read(path)):
            return info
        if version in (versions := self.versions()):
            raise _damaged(version, f"{path} is missing")
        raise ModelsError(
            f"There is no model {version!r} in {self.directory}; "
            f"it holds {', '.join(versions) or 'none'}."
        )

    def read_files(self, version: str) -> dict[str, bytes]:
        """The model's files by name, each checked against its checksum."""
        files = {}
        for name, checksum in self.info(version).checksums.items():
            path = self.directory / version / name
            try:
                files[name] = path.read_bytes()
            except OSError as error:
                raise _damaged(version, f"{path} cannot be read ({error.strerror})") from error
            if _sha256(files[name]) != checksum:
                raise _damaged(version, f"{path} does not match its checksum")
        return files

    def add(self, facts: ModelFacts, files: Mapping[str, bytes]) -> ModelInfo:
        """Stores the next version. A run that adds its model again gets the same version back."""
        with self._lock():
            if existing := self._added_by(facts.run_id):
                return existing
            info = ModelInfo(
                **vars(facts),
                version=f"v{max(map(_number, self.versions()), default=0) + 1}",
                created=datetime.now(UTC),
                checksums={name: _sha256(content) for name, content in files.items()},
            )
            staging = self.directory / ".staging"
            shutil.rmtree(staging, ignore_errors=True)  # left by a writer that was killed
            staging.mkdir()
            for name, content in files.items():
                write_atomically(staging / name, content)
            _INFO_FILE.write(staging / "model.json", info)
            staging.rename(self.directory / info.version)
            sync_directory(self.directory)
            return info

    def promote(self, version: str) -> None:
        """Makes a version live, unless it is damaged or not finite."""
        if not self.info(version).finite:
            raise ModelsError(f"Model {version} has weights that are not finite; train again.")
        self.read_files(version)
        with self._lock():
            _LIVE_FILE.write(self.directory / "live.json", _Live(version))

    def _added_by(self, run_id: str) -> ModelInfo | None:
        for version in reversed(self.versions()):
            with suppress(ModelsError):  # a damaged old version must not block a new one
                if (info := self.info(version)).run_id == run_id:
                    return info
        return None

    @contextmanager
    def _lock(self) -> Iterator[None]:
        self.directory.mkdir(parents=True, exist_ok=True)
        sync_directory(self.directory.parent)
        with file_lock(self.directory / ".lock"):
            yield


def _number(version: str) -> int:
    return int(version.removeprefix("v"))


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _damaged(version: str, cause: str) -> ModelsError:
    return ModelsError(f"Model {version} is damaged: {cause}. Restore it, or train again.")
