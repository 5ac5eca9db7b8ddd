"""Lowers processes' share of the CPU, within a cgroup that systemd has delegated to gputide.

Autogroups weigh only in the root CPU cgroup, which a unit may not be in. With `Delegate=cpu`, the
unit's processes are split between two children of its cgroup. No other cgroup is ever changed.
"""

import contextlib
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

_NORMAL, _BACKGROUND = "gputide-normal", "gputide-background"
# The least that the kernel takes, against 100 by default. It is about what nice 19 gives.
_BACKGROUND_WEIGHT = 1
# systemd marks a delegated cgroup with the first, and from version 251 with both.
_MARKS = ("trusted.delegate", "user.delegate")
# Processes may fork while they are being moved.
_MOST_PASSES = 10


def _write(file: Path, text: str) -> None:
    file.write_text(text)


@dataclass(frozen=True)
class Cgroups:
    """The kernel's cgroup v2 tree, under `root`."""

    root: Path = Path("/")
    write: Callable[[Path, str], None] = _write
    read_attribute: Callable[[Path, str], bytes] = os.getxattr

    def place(self, pids: Callable[[], Iterable[int]], *, background: bool) -> bool:
        """Moves processes, and so their later children. False if no cgroup is ours to use."""
        try:
            if not (unit := self._own_unit()):
                return False
            self._divide(unit)
            self._move(pids, unit / (_BACKGROUND if background else _NORMAL))
        except OSError:
            return False
        return True

    def _own_unit(self) -> Path | None:
        lines = (self.root / "proc/self/cgroup").read_text().splitlines()
        path = next((line.removeprefix("0::/") for line in lines if line.startswith("0::/")), "")
        unit = self.root / "sys/fs/cgroup" / path
        if unit.name in (_NORMAL, _BACKGROUND):
            unit = unit.parent
        if not (path and self._is_delegated(unit)):
            return None
        has_cpu = "cpu" in (unit / "cgroup.controllers").read_text().split()
        is_ours = (unit / _NORMAL).exists() or self._runs_only_gputide(unit)
        return unit if has_cpu and is_ours else None

    def _is_delegated(self, unit: Path) -> bool:
        for mark in _MARKS:
            with contextlib.suppress(OSError):
                return self.read_attribute(unit, mark) == b"1"
        return False

    def _runs_only_gputide(self, unit: Path) -> bool:
        """False in a unit that was delegated to another program, such as a CI runner."""
        members = _members(unit)
        for pid in members:
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                process = self.root / f"proc/{pid}"
                parent = int((process / "stat").read_bytes().rpartition(b")")[2].split()[1])
                command = (process / "cmdline").read_bytes().split(b"\0")
                # The script, behind its interpreter or not, or `python -m gputide`.
                is_ours = any(word.rpartition(b"/")[2] == b"gputide" for word in command[:3])
                if parent not in members and not is_ours:
                    return False
        return True

    def _divide(self, unit: Path) -> None:
        """Safe to repeat. A cgroup whose children have weights may hold no process itself."""
        for name in (_NORMAL, _BACKGROUND):
            (unit / name).mkdir(exist_ok=True)
        self._move(lambda: _members(unit), unit / _NORMAL)
        self.write(unit / "cgroup.subtree_control", "+cpu")
        self.write(unit / _BACKGROUND / "cpu.weight", str(_BACKGROUND_WEIGHT))

    def _move(self, pids: Callable[[], Iterable[int]], group: Path) -> None:
        moved: set[int] = set()
        for _ in range(_MOST_PASSES):
            if not (left := set(pids()) - moved):
                return
            for pid in sorted(left):
                with contextlib.suppress(ProcessLookupError):
                    self.write(group / "cgroup.procs", str(pid))
            moved |= left


def _members(group: Path) -> set[int]:
    return set(map(int, (group / "cgroup.procs").read_text().split()))
