"""A folder of model versions, which never change once added, and a pointer to the live one."""

import hashlib
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from gputide.models.errors import ModelsError
from gputide.models.events.locks import file_lock
from gputide.models.model_info import ModelFacts, ModelInfo
from gputide.models.promotions import Promotion, Succession
from gputide.models.records import NewerFormatError, RecordFile, sync_directory, write_atomically

__all__ = ["ModelInfo", "Promotion", "Registry"]

FORMAT = 1
_VERSION = re.compile(r"v[1-9][0-9]*")
_INFO_FILE = RecordFile(ModelInfo, FORMAT)
_LIVE_FILE = RecordFile(Succession, FORMAT)


class Registry:
    """Writers take a lock; readers need none, as every change is one rename."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._live_path = directory / "live.json"
        self._last_read: tuple[tuple[int, int, int], Succession] | None = None

    def live_version(self) -> str | None:
        return self._succession().version

    def servable_version(self) -> str | None:
        """The live version or, if its files are damaged, the newest intact one before it."""
        succession = self._succession()
        if succession.version is None:
            return None
        newest_first = (succession.version, *reversed(succession.earlier))
        return next(filter(self._is_intact, newest_first), None)

    def promotions(self) -> list[Promotion]:
        """Oldest first."""
        return list(self._succession().promotions)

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

    def promote(self, version: str, reason: str) -> None:
        """Makes a version live, unless it is damaged or not finite."""
        self._verify(version)
        with self._lock():
            self._make_live(self._succession_or_new(), version, reason)

    def promote_over(self, rival: str | None, version: str, reason: str) -> bool:
        """Promotes only if `rival` is still live, so that no rollback is overruled unseen."""
        self._verify(version)
        with self._lock():
            succession = self._succession_or_new()
            if succession.version == rival:
                self._make_live(succession, version, reason)
            return succession.version == rival

    def reject(self, version: str, reason: str) -> None:
        self.info(version)
        with self._lock():
            succession = self._succession_or_new()
            _LIVE_FILE.write(self._live_path, succession.noting(version, "rejected", reason))

    def rollback(self) -> str:
        """Returns to the newest intact version that was live before, and names it."""
        with self._lock():
            succession = self._succession()
            earlier, skipped = list(succession.earlier), []
            while earlier and not self._is_intact(earlier[-1]):
                skipped.append(earlier.pop())
            if not earlier:
                raise ModelsError(_why_no_rollback(succession.version, skipped))
            version = earlier.pop()
            reason = f"rolled back from {succession.version}"
            if skipped:
                reason += f", past the damaged {', '.join(skipped)}"
            succession = replace(succession, version=version, earlier=tuple(earlier))
            _LIVE_FILE.write(self._live_path, succession.noting(version, "rolled_back", reason))
            return version

    def _make_live(self, succession: Succession, version: str, reason: str) -> None:
        earlier = [old for old in (*succession.earlier, succession.version) if old is not None]
        if not self.info(version).synthetic:
            earlier = [old for old in earlier if not self._is_synthetic(old)]
        succession = replace(
            succession, version=version, earlier=tuple(old for old in earlier if old != version)
        )
        _LIVE_FILE.write(self._live_path, succession.noting(version, "promoted", reason))

    def _succession(self) -> Succession:
        """Parsed only when the file has changed: it is polled, and grows with every change."""
        try:
            status = self._live_path.stat()
        except OSError:
            return _LIVE_FILE.read(self._live_path) or Succession()
        stamp, last_read = (status.st_ino, status.st_mtime_ns, status.st_size), self._last_read
        if last_read is None or last_read[0] != stamp:
            last_read = self._last_read = stamp, _LIVE_FILE.read(self._live_path) or Succession()
        return last_read[1]

    def _succession_or_new(self) -> Succession:
        """Promoting or training again must be a way out of a damaged record."""
        try:
            return self._succession()
        except NewerFormatError:
            raise
        except ModelsError:
            return Succession()

    def _verify(self, version: str) -> None:
        if not self.info(version).finite:
            raise ModelsError(f"Model {version} has weights that are not finite; train again.")
        self.read_files(version)

    def _is_intact(self, version: str) -> bool:
        try:
            self._verify(version)
        except ModelsError:
            return False
        return True

    def _is_synthetic(self, version: str) -> bool:
        try:
            return self.info(version).synthetic
        except ModelsError:
            return False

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


def _why_no_rollback(live: str | None, damaged: list[str]) -> str:
    if live is None:
        return "There is nothing to roll back: no model is live. Train one with `gputide train`."
    cause = (
        f"every model that was live before it is damaged ({', '.join(damaged)})"
        if damaged
        else "no earlier model of this shop is left to return to"
    )
    return (
        f"Cannot roll back from {live}: {cause}. "
        "Choose a version with `gputide models promote`, or train again."
    )
