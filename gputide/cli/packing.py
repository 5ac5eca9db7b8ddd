"""Packs a job's working folder, so that later edits do not change a job that is queued.

It leaves out secrets, caches, gputide's own state and whatever `.gitignore` files name.
"""

import contextlib
import os
import re
import tarfile
from collections import defaultdict
from collections.abc import Collection, Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import IO

from pathspec import GitIgnoreSpec

from gputide.base.decoding import read_text
from gputide.base.errors import UsageError

MAX_BYTES = 100_000_000
MAX_FILES = 10_000

_CACHES = {".git", "__pycache__", "node_modules"}
# A folder that holds one of these is an environment or a cache.
_CACHE_MARKERS = {"pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"}
# A folder that holds one of these is a state folder, a shared folder, or their events.
_STATE_MARKERS = {"site.lock", "head.lock", "agent-*.lock", "admin.token", "journal.sqlite"}
# What gputide keeps in such a folder. A user may have code beside it.
_STATE = {"events", "imported", "models", "jobs", "job-env", "uploads", "logs", "run", "run-*"}
# Variables' files, and the names that gputide and its install steps give to secrets.
_SECRETS = {".env", ".env.*", "*.env", ".envrc", "*.token", "*.keys", "*.secrets", "gputide.toml"}
# Logins in a home folder, which is the working folder of whoever submits from there.
_LOGINS = {".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker/config.json", ".config/gcloud"}
_SAMPLES = {".env.example", ".env.sample", ".env.template"}

# pathspec lets a line match all that lies below a folder, where git judges each level by itself.
# So lines and paths both get an ending, which also says whether they mean a file or a folder.
_FILE, _FOLDER = "\0f", "\0d"
_TRAILING_SPACE = re.compile(r"(?<!\\)\s+$")


_STATE_MARKERS |= {"site-up", "events.sqlite", "redis.url"}


_STATE |= {"*.sqlite*", "*.lock", "*.key", "sessions.json", "profile.json", "ids.json", "venvs"}


_SECRETS |= {"chassis.password", "host.key", "ca.key", "metrics.key", "redis.url", "s3.json"}


_LOGINS |= {".netrc", ".git-credentials", ".pypirc", ".pgpass", "huggingface/token"}


class FolderTooLargeError(UsageError):
    pass


def pack(
    folder: Path, archive: IO[bytes], secrets: Collection[Path] = (), *, gitignore: bool = True
) -> dict[str, list[str]]:
    """Writes the folder to `archive` as a tar file, and returns what it left out, by reason.

    `secrets` are files to leave out, whatever their names.
    """
    selection = _Selection(folder.resolve(), secrets, gitignore=gitignore)
    paths, size = [], 0
    for path in selection.paths():
        paths.append(path)
        size += 0 if path.is_dir() else path.lstat().st_size
        if size > MAX_BYTES or len(paths) > MAX_FILES:
            raise FolderTooLargeError(
                f"{folder} has more than {MAX_BYTES // 10**6} MB or {MAX_FILES:,} files; "
                "give --working-dir a folder with only the code"
            )
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for path in paths:
            name = path.relative_to(selection.root)
            if path.is_symlink():
                # It stays a link, so it cannot bring along a file that was left out.
                link = tar.gettarinfo(path, str(name))
                link.linkname = os.path.relpath(path.resolve(), path.parent)
                tar.addfile(link)
            else:
                tar.add(path, name, recursive=False)
    archive.seek(0)
    return selection.left_out


def packed_names(archive: IO[bytes]) -> set[str]:
    """The paths that `pack` has written to `archive`."""
    with tarfile.open(fileobj=archive) as tar:
        names = set(tar.getnames())
    archive.seek(0)
    return names


class _Selection:
    def __init__(self, root: Path, secrets: Collection[Path], *, gitignore: bool) -> None:
        self.root = root
        self.left_out: dict[str, list[str]] = defaultdict(list)
        self._secrets = {os.path.realpath(path) for path in secrets}
        self._gitignore = _Gitignore(root) if gitignore else None

    def paths(self) -> Iterator[Path]:
        for parent, folders, files in os.walk(self.root):
            is_state = _holds_state([*folders, *files])
            entered = []
            for name in sorted([*folders, *files]):
                path = Path(parent, name)
                if reason := self._reason_to_leave_out(path, in_state_folder=is_state):
                    self.left_out[reason].append(str(path.relative_to(self.root)))
                else:
                    entered.append(name)
                    yield path
            folders[:] = sorted({*folders} & {*entered})

    def _reason_to_leave_out(self, path: Path, *, in_state_folder: bool) -> str | None:
        name, target = path.name, os.path.realpath(path)
        if not Path(target).is_relative_to(self.root):
            return "links to outside the folder"
        if not (path.is_dir() or path.is_file()):
            return "broken links and special files"
        is_folder = path.is_dir()
        if self._gitignore and self._gitignore.ignores(path):
            return "in .gitignore"
        if not os.access(path, os.R_OK | (os.X_OK if is_folder else 0), effective_ids=True):
            return "not readable"
        inside = [each.name for each in path.glob("*")] if is_folder else []
        if name in _CACHES or _CACHE_MARKERS.intersection(inside):
            return "caches and environments"
        if _holds_state(inside) or (in_state_folder and _matches(name, _STATE)):
            return "gputide's state"
        named_as_secret = not is_folder and _matches(name, _SECRETS) and name not in _SAMPLES
        if named_as_secret or any(map(path.match, _LOGINS)) or target in self._secrets:
            return "secrets"
        return None


def _holds_state(names: Collection[str]) -> bool:
    return any(_matches(name, _STATE_MARKERS) for name in names)


def _matches(name: str, patterns: Collection[str]) -> bool:
    return any(fnmatch(name, pattern) for pattern in patterns)


class _Gitignore:
    """Tells which paths of a folder its `.gitignore` files leave out.

    As in git, a deeper file wins, and those above the folder count up to the repository's root. The
    folder needs no repository. Ask about a folder before its contents, and skip those if it is
    ignored.
    """

    def __init__(self, root: Path) -> None:
        self._root = root
        self._specs: dict[Path, GitIgnoreSpec] = {}
        way_up = [root, *root.parents]
        top = next((i for i, folder in enumerate(way_up) if (folder / ".git").exists()), 0)
        # Whoever submits an ignored folder, such as `build/`, does not mean an empty one.
        self._above = [each for each in way_up[1 : top + 1] if not self._hides_root(each)]

    def ignores(self, path: Path) -> bool:
        within = [folder for folder in path.parents if folder.is_relative_to(self._root)]
        verdicts = (self._verdict(folder, path) for folder in (*within, *self._above))
        return next((verdict for verdict in verdicts if verdict is not None), False)

    def _hides_root(self, folder: Path) -> bool:
        way_up = [each for each in (self._root, *self._root.parents) if folder in each.parents]
        return any(self._verdict(folder, each) for each in way_up)

    def _verdict(self, folder: Path, path: Path) -> bool | None:
        """Whether that folder's `.gitignore` ignores the path. None if no line of it matches."""
        if folder not in self._specs:
            self._specs[folder] = _read_gitignore(folder / ".gitignore")
        ending = _FOLDER if path.is_dir() and not path.is_symlink() else _FILE
        # Names are read as UTF-8 in any locale, as the lines are.
        name = bytes(path.relative_to(folder)).decode(errors="replace")
        return self._specs[folder].check_file(name + ending).include


def _read_gitignore(file: Path) -> GitIgnoreSpec:
    spec = GitIgnoreSpec.from_lines([])
    for line in read_text(file).splitlines() if file.is_file() else ():
        with contextlib.suppress(ValueError):  # git skips a malformed line too.
            spec += GitIgnoreSpec.from_lines(_with_endings(_TRAILING_SPACE.sub("", line)))
    return spec


def _with_endings(line: str) -> list[str]:
    if line.endswith("/**"):
        line += "/*"
    return [line[:-1] + _FOLDER] if line.endswith("/") else [line + _FILE, line + _FOLDER]
