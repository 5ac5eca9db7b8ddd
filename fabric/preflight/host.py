"""The host as every check sees it."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import msgspec

from gputide.base.errors import HostError
from gputide.base.processes.account import Account
from gputide.fabric.hardware.bus import Gpu, list_gpus
from gputide.fabric.hardware.commands import (
    DRIVER_LOCK,
    RUN_FOLDER,
    CommandResult,
    HostLock,
    Shell,
)
from gputide.fabric.preflight import cuda_probe

_COMMAND_S = 5
OPEN_ALL_S = 30  # without persistence, each GPU takes seconds to open


class GpuModes(msgspec.Struct):
    """What `cuda_probe` read of one GPU."""

    uuid: str
    mig: bool
    compute: Literal["shared", "exclusive", "prohibited"]
    ecc_errors: int
    in_use: bool

    @property
    def is_barred(self) -> bool:
        return self.mig or self.compute == "prohibited"


@dataclass(frozen=True)
class CheckedHost:
    """The host under check, and what is expected of it."""

    root: Path
    expected: Sequence[str]
    most_gpus: int
    moves_gpus: bool
    is_root: bool
    # Whom rankers run as. None is the user who checks.
    account: Account | None
    cuda_major: int | None
    shell: Shell

    @cached_property
    def gpus(self) -> list[Gpu]:
        return list_gpus(self.root, self.shell)

    @property
    def modes(self) -> list[GpuModes]:
        """NVML's view of the site's GPUs here. Where GPUs move, any may be the site's."""
        if isinstance(self._modes, HostError):
            raise self._modes
        judge_all = self.moves_gpus or not self.expected
        return [gpu for gpu in self._modes if judge_all or gpu.uuid in self.expected]

    def ask(self, *argv: str) -> CommandResult:
        return self.shell.within(_COMMAND_S).attempt(*argv)

    def open_gpus(self, within_s: float, *argv: str) -> CommandResult:
        """Runs a command that opens GPUs. It takes its turn with the agent's hot-plug."""
        shell, lock = self.shell.within(within_s), self.root / RUN_FOLDER / DRIVER_LOCK
        with_agent = self.is_root and lock.exists()
        with HostLock(lock).shared(shell, wait_s=3) if with_agent else nullcontext(shell) as turn:
            return turn.attempt(*argv)

    def probe(self, within_s: float, *arguments: str) -> CommandResult:
        return self.open_gpus(within_s, sys.executable, "-P", cuda_probe.__file__, *arguments)

    @cached_property
    def _modes(self) -> list[GpuModes] | HostError:
        """A failure is kept too, so that a driver that hangs is waited for only once."""
        if self.moves_gpus and not self.gpus:
            return []
        try:
            result = self.probe(OPEN_ALL_S, "modes")
        except HostError as error:
            return error
        if result.code:
            return HostError(f"{result.complaint}.")
        # The library may print warnings of its own first.
        return msgspec.json.decode(result.out.strip().split("\n")[-1], type=list[GpuModes])
