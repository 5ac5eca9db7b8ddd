"""A registry's files on disk: the registry itself or, once bound to S3, its cache."""

import hashlib
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from gputide.models.custom.code import CODE, CODE_FILE
from gputide.models.errors import BadModelError, ModelsError
from gputide.models.events.locks import file_lock
from gputide.models.model_info import ModelFacts, ModelInfo
from gputide.models.promotions import Succession
from gputide.models.records import NewerFormatError, RecordFile, sync_directory, write_atomically

FORMAT = 1
INFO_FILE, LIVE_FILE = "model.json", "live.json"
INFO, LIVE = RecordFile(ModelInfo, FORMAT), RecordFile(Succession, FORMAT)
VERSION = re.compile(r"v[1-9][0-9]*")

# Makes the next succession from the present one, or None to leave it.
Change = Callable[[Succession], Succession | None]


class RegistryFolder:
    """Writers hold the `lock`; readers need none, as every change is one rename."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.live_path = path / LIVE_FILE
        self._last_read: tuple[tuple[int, int, int], Succession] | None = None

    def versions(self) -> list[str]:
        return in_order(path.name for path in self.path.glob("v*"))

    def info(self, version: str) -> ModelInfo:
        path = self.path / version / INFO_FILE
        if VERSION.fullmatch(version) and (info := INFO.read(path)):
            return info
        if version in (versions := self.versions()):
            raise _damaged(version, f"{path} is missing")
        raise ModelsError(
            f"There is no model {version!r} in {self.path}; "
            f"it holds {', '.join(versions) or 'none'}."
        )

    def read_files(self, version: str) -> dict[str, bytes]:
        return checked_files(self.path / version, self.info(version))

    def succession(self) -> Succession:
        """Parsed only when the file has changed: it is polled, and grows with every change."""
        try:
            status = self.live_path.stat()
        except OSError:
            return LIVE.read(self.live_path) or Succession()
        stamp, last_read = (status.st_ino, status.st_mtime_ns, status.st_size), self._last_read
        if last_read is None or last_read[0] != stamp:
            last_read = self._last_read = stamp, LIVE.read(self.live_path) or Succession()
        return last_read[1]

    def succession_or_new(self) -> Succession:
        """Promoting or training again must be a way out of a damaged record."""
        try:
            return self.succession()
        except NewerFormatError:
            raise
        except ModelsError:
            return Succession()

    def added_by(self, run_id: str) -> ModelInfo | None:
        for version in reversed(self.versions()):
            with suppress(ModelsError):  # a damaged old version must not block a new one
                if (info := self.info(version)).run_id == run_id:
                    return info
        return None

    def describe_next(self, facts: ModelFacts, files: Mapping[str, bytes]) -> ModelInfo:
        code = files.get(CODE_FILE)
        return ModelInfo(
            **vars(facts),
            version=f"v{max(map(_number, self.versions()), default=0) + 1}",
            created=datetime.now(UTC),
            checksums={name: sha256(content) for name, content in files.items()},
            model_class=str(CODE.loads(code, CODE_FILE)) if code else None,
        )

    def add(self, facts: ModelFacts, files: Mapping[str, bytes]) -> ModelInfo:
        if existing := self.added_by(facts.run_id):
            return existing
        info = self.describe_next(facts, files)
        self.put(info.version, {**files, INFO_FILE: INFO.dumps(info)})
        return info

    def put(self, version: str, files: Mapping[str, bytes]) -> None:
        """A new version appears with all of these files or none."""
        is_new = not (self.path / version).exists()
        folder = self.path / (".staging" if is_new else version)
        if is_new:
            shutil.rmtree(folder, ignore_errors=True)  # left by a writer that was killed
            folder.mkdir()
        for name, content in files.items():
            write_atomically(folder / name, content)
        if is_new:
            folder.rename(self.path / version)
            sync_directory(self.path)

    def change(self, change: Change) -> Succession | None:
        if changed := change(self.succession_or_new()):
            LIVE.write(self.live_path, changed)
        return changed

    @contextmanager
    def lock(self, name: str = ".lock") -> Iterator[None]:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            sync_directory(self.path.parent)
            with file_lock(self.path / name):
                yield
        except OSError as error:
            raise ModelsError(
                f"Cannot write to {self.path}: {error.strerror}. "
                "Check the disk's space and permissions."
            ) from error


def checked_files(folder: Path, info: ModelInfo) -> dict[str, bytes]:
    files = {}
    for name, checksum in info.checksums.items():
        path = folder / name
        try:
            files[name] = path.read_bytes()
        except OSError as error:
            raise _damaged(info.version, f"{path} cannot be read ({error.strerror})") from error
        if sha256(files[name]) != checksum:
            raise _damaged(info.version, f"{path} does not match its checksum", BadModelError)
    return files


def in_order(names: Iterable[str]) -> list[str]:
    """Those that are versions, oldest first."""
    return sorted(filter(VERSION.fullmatch, names), key=_number)


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _number(version: str) -> int:
    return int(version.removeprefix("v"))


def _damaged(version: str, cause: str, kind: type[ModelsError] = ModelsError) -> ModelsError:
    return kind(f"Model {version} is damaged: {cause}. Restore it, or train again.")
