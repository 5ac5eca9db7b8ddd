"""Runs `torchrun`'s ranks on a loan's other hosts, each host's under one Ray actor."""

import contextlib
import fcntl
import logging
import os
import select
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

_POLL_S = 0.2
_GRACE_S = 5
_PIPE_BYTES = 2**20
# The variables that name a folder of which each host has its own.
_LOCAL_FOLDERS = ("GPUTIDE_DATA_DIR", "VIRTUAL_ENV")


@dataclass(frozen=True)
class Rank:
    # For Python.
    arguments: list[str]
    # Added to the environment of its host's lease.
    variables: dict[str, str]


@dataclass(frozen=True)
class Progress:
    output: bytes
    # That of a rank that has failed, or 0 once all have succeeded.
    exit_code: int | None


class HostRanks:
    """The ranks on this host."""

    def __init__(self, ranks: Sequence[Rank], cwd: str, first_hosts: Mapping[str, str]) -> None:
        """`first_hosts` has the local folders of the host on which the command was made."""

        def here(text: str) -> str:
            for name, folder in first_hosts.items():
                text = text.replace(folder, os.environ.get(name, folder))
            return text

        self._output, writer = os.pipe()
        os.set_blocking(self._output, False)
        with contextlib.suppress(OSError):  # A larger pipe only saves calls.
            fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        self._processes = [
            subprocess.Popen(
                [sys.executable, *map(here, rank.arguments)],
                cwd=here(cwd),
                env={**os.environ, **{name: here(text) for name, text in rank.variables.items()}},
                stdout=writer,
                stderr=writer,
            )
            for rank in ranks
        ]

    def poll(self) -> Progress:
        select.select([self._output], [], [], _POLL_S)
        # Read before the output, so that an exit code comes with the last lines.
        codes = [_exit_code(process) for process in self._processes]
        output = b""
        with contextlib.suppress(BlockingIOError):
            output = os.read(self._output, _PIPE_BYTES)
        return Progress(output, next(filter(None, codes), None if None in codes else 0))

    def stop(self) -> Progress:
        for process in self._processes:
            process.terminate()
        for process in self._processes:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_GRACE_S / len(self._processes))
            process.kill()
        return self.poll()


def run(own: subprocess.Popen[bytes], ranks_by_host: Mapping[str, Sequence[Rank]]) -> int:
    """Runs the ranks beside this host's `own`, until one fails or all have succeeded."""
    ray.init(address=os.environ["RAY_ADDRESS"], logging_level=logging.ERROR, log_to_driver=False)
    running = {host: _start(host, ranks) for host, ranks in ranks_by_host.items()}
    try:
        while running and not _exit_code(own):
            polls = {host: actor.poll.remote() for host, actor in running.items()}
            for host, poll in polls.items():
                if (code := _print_output(poll)) == 0:
                    del running[host]
                elif code:
                    print(f"a rank on {host} exited with code {code}", file=sys.stderr)
                    return code
        own.wait()
        return _exit_code(own) or 0
    finally:
        for stop in [actor.stop.remote() for actor in running.values()]:
            with contextlib.suppress(RayError):  # Its host is gone.
                _print_output(stop, timeout_s=2 * _GRACE_S)


def _start(host: str, ranks: Sequence[Rank]) -> Any:
    known = ray.nodes()  # type: ignore[no-untyped-call]
    nodes = {node["NodeName"]: node["NodeID"] for node in known if node["Alive"]}
    if host not in nodes:
        raise SystemExit(f"torchrun cannot start ranks on {host}, whose lease has ended")
    there = NodeAffinitySchedulingStrategy(nodes[host], soft=False)
    folders = {name: os.environ[name] for name in _LOCAL_FOLDERS if os.getenv(name)}
    actor: Any = ray.remote(HostRanks)
    return actor.options(num_cpus=0, scheduling_strategy=there).remote(
        ranks, str(Path.cwd()), folders
    )


def _print_output(call: Any, timeout_s: float | None = None) -> int | None:
    progress: Progress = ray.get(call, timeout=timeout_s)
    sys.stdout.buffer.write(progress.output)
    sys.stdout.buffer.flush()
    return progress.exit_code


def _exit_code(process: subprocess.Popen[bytes]) -> int | None:
    """The code as a shell gives it, in which a signal counts from 128."""
    code = process.poll()
    return 128 - code if code and code < 0 else code
