"""The working files of a running site, and Ray's logs after it."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from gputide.fabric.logs.log import Limits
from gputide.fabric.logs.ray_folder import trim
from gputide.fabric.processes.account import Account
from gputide.site.tokens import write_tokens
from gputide.state import StateFolder

_SCRATCH_PREFIX = "gputide-"


@contextlib.contextmanager
def run_folder(
    state: StateFolder, site_token: str, account: Account | None, limits: Limits
) -> Iterator[Path]:
    """Makes `run/` afresh, and yields a scratch folder with a path short enough for Ray."""
    link = state.run / "ray"
    kept_logs = state.logs / (f"ray-{state.role}" if state.role else "ray")
    if link.is_symlink() and link.readlink().name.startswith(_SCRATCH_PREFIX):
        _keep_ray_logs(link.readlink(), kept_logs, limits)  # Left by a crash.
        shutil.rmtree(link.readlink(), ignore_errors=True)
    shutil.rmtree(state.run, ignore_errors=True)
    state.run.mkdir(mode=0o700)
    write_tokens(state, site_token, account)
    scratch = Path(tempfile.mkdtemp(prefix=_SCRATCH_PREFIX, dir="/tmp"))
    link.symlink_to(scratch)
    (scratch / "tmp").mkdir()
    if account:
        account.give(scratch / "tmp")
        for folder in (state.root, state.run, scratch):
            account.share(folder, 0o750)
        state.logs.mkdir(exist_ok=True)
        account.share(state.logs, 0o1770)  # Sticky: the user cannot replace root's logs.
    try:
        yield scratch
    finally:
        _keep_ray_logs(scratch, kept_logs, limits)
        shutil.rmtree(scratch, ignore_errors=True)
        shutil.rmtree(state.run, ignore_errors=True)


def _keep_ray_logs(scratch: Path, kept: Path, limits: Limits) -> None:
    """Links are never followed: a job may have made them, and we may be root."""
    found = [logs for logs in scratch.glob("*/session_2*/logs") if not _has_link(logs, scratch)]
    if not found:
        return
    shutil.rmtree(kept, ignore_errors=True)
    with contextlib.suppress(OSError):
        kept.mkdir(mode=0o700, parents=True)
        for logs in found:
            trim(logs.parent.parent, limits)
            shutil.copytree(logs, kept / logs.parent.parent.name, symlinks=True)


def _has_link(path: Path, within: Path) -> bool:
    return path.resolve() != within.resolve() / path.relative_to(within)
