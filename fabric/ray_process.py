"""One `ray start` and its processes: whether it has joined, and why it died. Imports no Ray."""

import contextlib
import os
import re
import shutil
import socket
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import psutil

from gputide.base.logs.log import Limits, Log, last_words
from gputide.base.logs.ray_folder import read_logs, trim
from gputide.base.processes.account import Account
from gputide.base.processes.kept import KeptProcess, python_module
from gputide.fabric.ray_nodes import SMALL_STORE, ObjectStore
from gputide.fabric.telemetry.processes import descriptor_targets

_TRIM_LOGS_S = 60
_POLL_S = 0.5
_POLL_JOIN_S = 0.05
# Left to pick one of these itself, a raylet waits for its agent to name the port, and aborts after
# a fixed 15 s. On a busy machine that agent's imports take longer.
_AGENT_PORTS = (
    "--dashboard-agent-grpc-port",
    "--dashboard-agent-listen-port",
    "--metrics-export-port",
    "--runtime-env-agent-port",
)
# Ray titles a worker after its task or actor. These are its own.
_HELPER_TITLES = ("ray::IDLE", "ray::DashboardAgent", "ray::RuntimeEnvAgent")

_RAYLET_LOGS = ("raylet.err", "raylet.out")
_TAIL_BYTES = 200_000
# A failed check, an agent's death, or any other line of the level C, after which a raylet exits.
_RAYLET_FATAL = re.compile(
    r"(?:Check failed: (?:\S+has_value\(\) )?|The raylet exited immediately because "
    r"| C \d+ \d+\] \(raylet\) \S+ (?!.*Check failed: ))(.{1,300})"
)


class ReservedPort:
    """A free port that is held: only a server that asks for that number can get it."""

    def __init__(self) -> None:
        self._socket = socket.socket()
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._socket.bind(("", 0))  # It never listens.
        self.number: int = self._socket.getsockname()[1]

    def close(self) -> None:
        self._socket.close()


class RayNode(KeptProcess):
    """One `ray start`. `folder` is its alone: nodes that share one crash on each other.

    It ends as soon as its raylet dies. `ray start` would wait two minutes for one that dies while
    starting, and for ever after one that exits with 0.
    """

    def __init__(
        self,
        flags: Sequence[str],
        env: Mapping[str, str],
        *,
        folder: Path,
        log: Path | Log,
        account: Account | None = None,
        log_account: Account | None = None,
        store: ObjectStore = SMALL_STORE,
        python: Path | None = None,
        grace_s: float = 3,
    ) -> None:
        """`python` is run only as `account`, so it may be a job's own."""
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        folder.chmod(0o750)
        if account:
            account.give(folder)
        self.folder = folder
        self.joined = False
        self._cause: str | None = None
        self._stopped = threading.Event()
        self._ports = {flag: ReservedPort() for flag in _AGENT_PORTS}
        own_python, *arguments = python_module(
            "gputide.base.ray_start",
            "start",
            "--block",
            *flags,
            f"--temp-dir={folder}",
            f"--object-store-memory={store.size_bytes}",
            *([f"--plasma-directory={folder}"] if store.on_disk else []),
            # The kernel picks the ports, so nodes and clusters can share a machine.
            *(f"{flag}={port.number}" for flag, port in self._ports.items()),
            "--min-worker-port=0",
            "--max-worker-port=0",
        )
        command = [str(python or own_python), *arguments]
        super().__init__(
            command,
            log=log,
            cwd=folder,
            env=env,
            account=account,
            log_account=log_account,
            grace_s=grace_s,
        )
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()
        threading.Thread(target=self._wait_until_joined, daemon=True).start()
        if isinstance(log, Log):
            threading.Thread(target=self._trim_logs, args=(log.limits,), daemon=True).start()

    def stop(self) -> None:
        super().stop()
        self._stopped.set()
        for port in self._ports.values():
            port.close()

    @property
    def problem(self) -> str | None:
        """Why it has died, as a clause for people. None while it lives."""
        if self._cause or (code := self.exit_code) is None:
            return self._cause
        self._watcher.join(2 * _POLL_S)  # It reads the cause from a log, whose disk may hang.
        return self._cause or f"`ray start` exited with code {code}"

    def _wait_until_joined(self) -> None:
        """Sets `joined`, so that asking for it touches no disk."""
        # The last thing that `ray start` does.
        while not os.path.lexists(self.folder / "ray_current_cluster"):
            if self._stopped.wait(_POLL_JOIN_S) or self.exit_code is not None:
                return
        self.joined = True

    def _watch(self) -> None:
        raylet = None
        while not self._stopped.wait(_POLL_S):
            if (raylet := raylet or _find_raylet(self.pids())) and _is_dead(raylet):
                self.begin_stop()
                self._cause = cause_of_death(self.folder)
                return
            if (code := self.exit_code) is not None:
                time.sleep(_POLL_S / 2)  # Its keeper writes the last lines after it has exited.
                words = last_words(self.log, self.started_s) or "it logged nothing"
                self._cause = f"`ray start` exited with code {code}: {words}"
                return

    def _trim_logs(self, limits: Limits) -> None:
        """Trims Ray's logs now and then. `stop` does not, as a job's many could delay a recall."""
        while not self._stopped.wait(_TRIM_LOGS_S):
            in_use = {path for pid in self.pids() for path in descriptor_targets(f"/proc/{pid}")}
            # Ray may not yet have passed a worker's last lines on to its job.
            trim(self.folder, limits, in_use, since_s=time.time() - _TRIM_LOGS_S)
        # The next node may be in the folder by now.
        trim(self.folder, limits, since_s=time.time())

    def worker_pids(self) -> set[int]:
        """The processes that run a task or an actor, and those that they have started."""
        workers: set[int] = set()
        for pid in self.pids():  # Parents come first.
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                title = "".join(process.cmdline()[:1])
                works = title.startswith("ray::") and not title.startswith(_HELPER_TITLES)
                if works or process.ppid() in workers:
                    workers.add(pid)
        return workers


def _find_raylet(pids: Iterable[int]) -> psutil.Process | None:
    """The raylet among these processes. A dead one is found too, until `ray start` reaps it."""
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            if (process := psutil.Process(pid)).name() == "raylet":
                return process
    return None


def _is_dead(raylet: psutil.Process) -> bool:
    try:
        return raylet.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def cause_of_death(node_folder: Path) -> str:
    """Why the node's raylet died, by its own logs, as a clause for an error message."""
    tails = [
        tail.decode(errors="replace")
        for name in _RAYLET_LOGS
        for tail in read_logs(node_folder, name, _TAIL_BYTES, from_end=True)
    ]
    if not (fatal := _RAYLET_FATAL.search("\n".join(tails))):
        return "its raylet died and logged no cause, as when it is killed"
    return f"its raylet died: {''.join(filter(str.isprintable, fatal[1])).strip()}"
