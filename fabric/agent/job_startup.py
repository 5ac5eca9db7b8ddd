"""Runs inside a job's own processes as they start, so it imports only the standard library.

Usage: python -m gputide.fabric.agent.job_startup COMMAND...

It gives them their folder and their submitter's variables. Both travel packed in one variable, and
are unpacked only once the process has the job's user: a keeper is root, and would obey a PYTHONPATH
or an LD_PRELOAD.
"""

import contextlib
import json
import os
import signal
import sys
import zlib
from collections.abc import Mapping
from pathlib import Path

_ENTRY_VARIABLE = "GPUTIDE_ENTRANCE"
_HOSTS_VARIABLE = "GPUTIDE_HOSTS"
_CHECKSUMS_VARIABLE = "GPUTIDE_CHECKSUMS"
_PYTHON_VARIABLE = "GPUTIDE_PYTHON"
# The Python with which torchrun starts each rank.
_TORCHRUN_PYTHON = "PYTHON_EXEC"
_CANNOT_RUN = 127
# Where a worker starts whose job gave Ray a `working_dir` of its own.
_RAYS_OWN_FOLDERS = "runtime_resources"


def venv_variables(venv: Path, path: str) -> dict[str, str]:
    """The variables that put a job's own packages first. A keeper obeys none of them."""
    python = str(venv / "bin" / "python")
    return {
        "VIRTUAL_ENV": str(venv),
        "PATH": os.pathsep.join([str(venv / "bin"), path]),
        _PYTHON_VARIABLE: python,
        # torchrun itself is gputide's, and would start ranks without those packages.
        _TORCHRUN_PYTHON: python,
    }


def spanning_variables(gpus_by_host: Mapping[str, int]) -> dict[str, str]:
    """The variables with which torchrun spans the hosts; see `gputide.training.torchrun`."""
    return {
        _HOSTS_VARIABLE: json.dumps(dict(gpus_by_host)),
        _TORCHRUN_PYTHON: str(Path(__file__).with_name("torchrun-python")),
    }


def leave_spanning() -> dict[str, int]:
    """Returns the loan's GPUs by host. A torchrun that this process starts will not span them."""
    del os.environ[_TORCHRUN_PYTHON]
    gpus_by_host: dict[str, int] = json.loads(os.environ.pop(_HOSTS_VARIABLE))
    return gpus_by_host


def changed_variables() -> dict[str, str]:
    """What has been set since the job started, as by its shell script or by torchrun.

    The rest is either the same on the loan's other hosts, or must be their own.
    """
    at_start = json.loads(os.environ.pop(_CHECKSUMS_VARIABLE))
    return {
        name: os.environ[name] for name, now in _checksums().items() if at_start.get(name) != now
    }


def _checksums() -> dict[str, int]:
    return {name: zlib.crc32(os.fsencode(value)) for name, value in os.environ.items()}


def entry_variables(folder: Path, variables: Mapping[str, str]) -> dict[str, str]:
    """The variables that `enter` unpacks, and that make each Ray worker call it."""
    return {
        _ENTRY_VARIABLE: json.dumps([str(folder), dict(variables)]),
        # What `worker_process_setup_hook` sets, without the wait for a runtime environment.
        "__RAY_WORKER_PROCESS_SETUP_HOOK_ENV_VAR": f"{__name__}.enter",
        # Ray Train would leave the folder again, and relative paths would find nothing.
        "RAY_CHDIR_TO_TRIAL_DIR": "0",
    }


def enter() -> None:
    """Moves this process to the job's folder, and sets the submitter's variables."""
    folder, variables = json.loads(os.environ[_ENTRY_VARIABLE])
    # When memory runs out, the kernel is to kill a job before anything that serves.
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    if _RAYS_OWN_FOLDERS not in Path.cwd().parts:
        os.chdir(folder)
    os.environ.update(variables)
    sys.path[:0] = filter(None, variables.get("PYTHONPATH", "").split(os.pathsep))


if __name__ == "__main__":
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and exec keeps that.
        signal.signal(number, signal.SIG_DFL)
    try:
        enter()
        if _HOSTS_VARIABLE in os.environ:
            os.environ.setdefault(_PYTHON_VARIABLE, sys.executable)
            os.environ[_CHECKSUMS_VARIABLE] = json.dumps(_checksums())
        os.execvp(sys.argv[1], sys.argv[1:])
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        print(f"cannot run {sys.argv[1]!r}: {error.strerror}{where}", file=sys.stderr)
        sys.exit(_CANNOT_RUN)
