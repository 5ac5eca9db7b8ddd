"""Reads a requirements file as pip would, into lines that mean the same on every host.

Included files are read here, so they may lie anywhere. Other relative paths must be among the
files that are sent with the job.
"""

import os
import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement

from gputide.base.decoding import read_text
from gputide.base.errors import UsageError
from gputide.fabric.packages.messages import Requirements
from gputide.fabric.packages.pip_output import masked

_MOST_BYTES = 2_000_000
_COMMENT = re.compile(r"(^|\s)#.*")
_VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
_OPTION = re.compile(r"(--[\w-]+|-\w)[=\s]*(.*)")
_SHORT = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-f": "--find-links",
    "-i": "--index-url",
}
_WITH_A_VALUE = {
    *_SHORT.values(),
    *("--extra-index-url", "--trusted-host", "--no-binary", "--only-binary", "--use-feature"),
}
_FLAGS = {"--no-index", "--pre", "--prefer-binary", "--require-hashes"}
# A path or a URL, perhaps named, and then its extras, marker and options.
_SOURCE = re.compile(
    r"(?:[\w.-]+(?P<extras>\[[^]]*\])?\s*@\s*)?(?P<source>.+?)"
    r"(?P<rest>(?:\[[^]/]*\])?(?:\s*;.*|\s+--.*)?)"
)
_REMOTE = re.compile(r"(?!file:)[a-z][\w+]*://")
_ARCHIVES = (".whl", ".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
# A commit or a hash: what such a URL names cannot change.
_PINNED = re.compile(r"@[0-9a-f]{40}\b|[#&]sha256=|--hash[=\s]")


def read_requirements(
    file: Path, folder: Path, sent: Collection[str], env: Mapping[str, str]
) -> Requirements:
    """`sent` names what is sent of the working folder, and `env` is the job's `--env`."""
    reader = _Reader(folder.resolve(), sent, env)
    reader.read(file, reader.lines, ())
    return Requirements(
        lines=reader.lines,
        constraints=reader.constraints,
        paths=reader.paths,
        reusable=reader.reusable,
    )


class _BadLineError(UsageError):
    """What is wrong with a line, before it is known where that line is."""


class _Reader:
    def __init__(self, folder: Path, sent: Collection[str], env: Mapping[str, str]) -> None:
        self._folder = folder
        self._sent = sent
        self._env = env
        self.lines: list[str] = []
        self.constraints: list[str] = []
        self.paths: list[str] = []
        self.reusable = True

    def read(self, file: Path, into: list[str], within: tuple[Path, ...]) -> None:
        """`within` are the files that include this one."""
        for number, line in _logical_lines(_text_of(file)):
            try:
                expanded = _VARIABLE.sub(self._value_of, line)
                if expanded.startswith("-"):
                    self._option(expanded, into, (*within, file))
                else:
                    into.append(self._requirement(expanded))
            except _BadLineError as error:
                problem = masked(str(error), self._env.values(), [line])
                raise UsageError(f"{file}, line {number}: {problem}") from None

    def _value_of(self, variable: re.Match[str]) -> str:
        if (name := variable[1]) not in self._env:
            raise _BadLineError(f"the job has no variable {name}; add `--env {name}`")
        if not (value := self._env[name].strip()).isprintable():
            raise _BadLineError(f"the value of {name} must be one line of text")
        return value

    def _option(self, line: str, into: list[str], files: tuple[Path, ...]) -> None:
        try:
            words = iter(shlex.split(line))
        except ValueError:
            raise _BadLineError("a quotation mark is not closed; close it") from None
        passed_on = []
        for word in words:
            found = _OPTION.fullmatch(word)
            name = _SHORT.get(found[1], found[1]) if found else word
            if name in _FLAGS:
                passed_on.append(name)
            elif not found or name not in _WITH_A_VALUE:
                raise _BadLineError(
                    f"{name!r} is no option of a requirements file; take it out, or put quotes "
                    "around a path with spaces"
                )
            elif not (value := found[2] or next(words, "")):
                raise _BadLineError(f"{name} needs a value; add one")
            elif name == "--editable":
                # The job's folder is a copy that nobody edits, and the build outlives it.
                into.append(self._requirement(" ".join([value, *words]), is_path=True))
            else:
                passed_on += self._option_with_value(name, value, files)
        if passed_on:
            into.append(shlex.join(passed_on))

    def _option_with_value(self, name: str, value: str, files: tuple[Path, ...]) -> list[str]:
        """The option as pip is to get it. An included file is read at once, and leaves nothing."""
        includes, is_remote = name in ("--requirement", "--constraint"), _REMOTE.match(value)
        beside = files[-1].parent / _path_of(value)
        if includes and not is_remote:
            if beside.resolve() in (file.resolve() for file in files):
                raise _BadLineError(f"{value} includes itself; take this line out")
            if not beside.is_file():
                raise _BadLineError(f"there is no file {beside}; mend the path")
            self.read(beside, self.constraints if name == "--constraint" else self.lines, files)
            return []
        if includes:
            self.reusable = False
        elif name == "--find-links" and not is_remote:
            # pip looks beside the file first, and then in the folder where it runs.
            is_beside = beside.exists() and not _path_of(value).is_absolute()
            path = os.path.relpath(beside.resolve(), self._folder) if is_beside else value
            value = self._local(_path_of(path))
        return [name, value]

    def _requirement(self, line: str, *, is_path: bool = False) -> str:
        found = _SOURCE.fullmatch(line)
        source = found["source"] if found else ""
        if _REMOTE.match(source):
            self.reusable = self.reusable and bool(_PINNED.search(line))
            return line
        is_path = is_path or "/" in source or source.startswith((".", "file:"))
        if found and (is_path or source.endswith(_ARCHIVES)):
            path = self._local(_path_of(source))
            if source.startswith("file:") and path.startswith("/"):
                return line
            return path + (found["extras"] or "") + found["rest"]
        try:
            Requirement(re.split(r"\s+--", line)[0])
        except InvalidRequirement:
            raise _BadLineError(
                f"{line[:80]!r} is not a requirement; write one as in `numpy>=2`, or a path as in "
                "`./lib`"
            ) from None
        return line

    def _local(self, path: Path) -> str:
        """The path as pip is to see it on a host, where it runs in the working folder."""
        name = os.path.relpath((self._folder / path).resolve(), self._folder)
        if name in self._sent or (name == "." and self._sent):
            self.paths.append(name)
            return f"./{name}" if name != "." else name
        if path.is_absolute():
            self.paths.append(os.path.normpath(path))
            return self.paths[-1]
        if Path(name).parts[:1] == ("..",):
            raise _BadLineError(
                f"{path} is outside the working folder, {self._folder}; copy it in, give "
                "--working-dir a folder that holds it, or give its absolute path on the GPU hosts"
            )
        if (self._folder / name).exists():
            raise _BadLineError(
                f"{path} is left out of the job's folder; if .gitignore names it, add "
                "--with-ignored, or else give its absolute path on the GPU hosts"
            )
        raise _BadLineError(
            f"the working folder, {self._folder}, has no {path}; paths start from there, so mend "
            "the path or --working-dir"
        )


def _path_of(source: str) -> Path:
    return Path(unquote(urlsplit(source).path) if source.startswith("file:") else source)


def _text_of(file: Path) -> str:
    if file.stat().st_size > _MOST_BYTES or "\0" in (text := read_text(file)):
        raise UsageError(f"{file} is not a requirements file; give a text file as for `pip -r`")
    return text


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Each line with its number, joined to those that continue it, and without its comment."""
    begun: list[str] = []
    for number, raw in enumerate([*text.splitlines(), ""], 1):
        # Text that was pasted from a page, or joined from two files, has marks that nobody sees.
        line = _COMMENT.sub("", re.sub(r"\s", " ", re.sub("[\u200b\ufeff\x1a]", "", raw))).rstrip()
        begun.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if whole := "".join(begun).strip():
                yield number - len(begun) + 1, whole
            begun = []
