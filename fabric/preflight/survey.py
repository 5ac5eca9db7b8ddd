"""What every check of a host starts from."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gputide.fabric.hardware.commands import Result, Shell
from gputide.fabric.hardware.gpus import Gpu, list_gpus

COMMAND_S = 5


@dataclass(frozen=True)
class Survey:
    root: Path
    expected: Sequence[str]
    most_gpus: int
    is_root: bool
    cuda_major: int | None
    shell: Shell

    @cached_property
    def gpus(self) -> list[Gpu]:
        return list_gpus(self.root)

    def ask(self, *argv: str) -> Result:
        return self.shell.within(COMMAND_S).attempt(*argv)
