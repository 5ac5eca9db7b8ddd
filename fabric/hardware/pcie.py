"""A real host's GPUs: `PcieHardware` admits them, releases them and reads their telemetry."""

import time
from collections.abc import Callable
from pathlib import Path

from gputide.base.errors import HostError
from gputide.fabric.hardware.commands import (
    RUN_FOLDER,
    CommandRunner,
    Shell,
    run_command,
)
from gputide.fabric.hardware.hotplug import Arrival, Removal
from gputide.fabric.hardware.ledger import HotplugState
from gputide.fabric.hardware.monitor import Monitor
from gputide.fabric.hardware.nvidia import job_nodes
from gputide.fabric.telemetry.readings import GpuReading

# With the undoing of a failed release, this stays within the 50 s that `Hardware` promises.
_DEADLINE_S = 44
_LEAST_FOR_RELEASE_S = 10


class PcieHardware:
    """The agent's `Hardware` on a real host, for any number of threads. Hot-plug needs root.

    `root` holds sys/, proc/ and dev/. `folder` is for the locks and the ledger. A call to
    `readings` that starts a new poll waits `readings_wait_s` for it.
    """

    def __init__(
        self,
        root: Path = Path("/"),
        run: CommandRunner = run_command,
        clock: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], None] = time.sleep,
        folder: Path | None = None,
        readings_wait_s: float = 0.3,
    ) -> None:
        self._shell = Shell(run, clock, sleep, until_s=clock())
        self._host = HotplugState(root, folder or root / RUN_FOLDER, self._shell)
        self._monitor = Monitor(self._host, self._shell, readings_wait_s)
        self._in_service: set[str] = set()

    def visible_gpus(self) -> list[str]:
        return [gpu.uuid for gpu in self._host.gpus() if gpu.uuid and gpu.working]

    def admit(self, uuid: str) -> None:
        if not self._is_fit(uuid):
            Arrival(self._host, uuid).wait_and_settle(self._shell.within(_DEADLINE_S))
            self._in_service.add(uuid)

    def claim(self, uuid: str) -> None:
        if self._is_fit(uuid):
            return
        # Nobody admits a GPU that was here at boot, or that a crash left half released.
        if not Arrival(self._host, uuid).settle(self._shell.within(_DEADLINE_S)):
            raise HostError(
                f"This host does not see {uuid}; it sees "
                f"{', '.join(self.visible_gpus()) or 'no GPU'}. Check that the chassis has "
                "attached it, and the kernel's log for hot-plug errors."
            )
        self._in_service.add(uuid)

    def release(self, uuid: str) -> None:
        self._in_service.discard(uuid)
        removal = Removal(self._host, uuid)
        shell = self._shell.within(_DEADLINE_S)
        if removal.confirm_gone(shell):
            return
        removal.refuse_if_stuck()
        with (
            self._monitor.paused(),
            self._host.driver_lock.held(shell, shell.left_s - _LEAST_FOR_RELEASE_S) as locked,
        ):
            removal.carry_out(locked)

    def readings(self) -> list[GpuReading]:
        return self._monitor.readings()

    def _is_fit(self, uuid: str) -> bool:
        gpu = self._host.find(uuid) if uuid in self._in_service else None
        if gpu is None or gpu.minor is None or not gpu.working:
            return False
        return all(node.exists() for node in job_nodes(self._host.root, gpu.minor))
