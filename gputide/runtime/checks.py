"""Checks that can only run on the machine that they are about.

`preflight` checks a GPU host, and is what its agent answers `doctor` with. The checks of folders,
ports, secrets and versions fit any machine.
"""

import contextlib
import errno
import importlib.metadata
import platform
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from gputide.base.errors import HostError, UsageError
from gputide.base.processes.account import Account
from gputide.config.credentials import secret_files
from gputide.config.schema import Config
from gputide.config.state import StateFolder
from gputide.fabric.agent.host import job_account
from gputide.fabric.agent.messages import Preflight
from gputide.fabric.findings import Finding
from gputide.fabric.hardware.bus import gpu_devices, list_gpus
from gputide.fabric.preflight.checks import check_host
from gputide.runtime.layout import agent_account
from gputide.serving.triton.installation import TritonError, check_triton

_LEAST_FREE_BYTES = 5_000_000_000


def preflight(config: Config, name: str | None, gpus: Sequence[str] = ()) -> Preflight:
    """Checks the host `name`, or with None the one machine of a site that lists no hosts.

    `gpus` are the UUIDs that such a machine is to use. Without them, all of its GPUs are checked.
    """
    if name is None:
        return Preflight(findings=[*_own_gpus(gpus), *_triton(config)], versions=versions())
    trains = name == config.site.training_host or not config.chassis.moves_gpus
    account, users = None, []
    try:
        account = agent_account(config)
    except (UsageError, HostError) as error:
        users.append(Finding("user", "failed", str(error), "run this as root, with agent.user set"))
    else:
        users += [_rights(config, account, name)] if account else []
        users += [_job_rights(config)] if account and trains else []
        users += [_shared_folder(config.site.shared_dir, account)] if config.site.shared_dir else []
    findings = [*_hardware(config, name, account), *_triton(config), *users]
    if trains:
        findings += [check_folder("data-disk", folder) for folder in config.agent.data_dirs]
    return Preflight(findings=findings, versions=versions(), gpus=_listed_gpus(config))


def _listed_gpus(config: Config) -> list[str] | None:
    if config.chassis.moves_gpus and not config.simulated:
        with contextlib.suppress(HostError):  # The checks have told of it.
            return [gpu.uuid for gpu in list_gpus(Path("/")) if gpu.uuid]
    return None


def _own_gpus(gpus: Sequence[str]) -> list[Finding]:
    if not (count := len(gpus) or len(gpu_devices(Path("/")))):
        return [Finding("hardware", "skipped", "this machine has no NVIDIA GPU")]
    return [*check_host(gpus, count, moves_gpus=False), _torch_build()]


def _hardware(config: Config, name: str, account: Account | None) -> list[Finding]:
    if config.simulated:
        return [Finding("hardware", "skipped", "its GPUs and PCIe bus are simulated")]
    site = config.site
    own = [uuid for host in site.hosts if host.name == name for uuid in host.gpus.values()]
    most = sum(len(host.gpus) for host in site.hosts) if name == site.training_host else len(own)
    found = check_host(own, most, moves_gpus=config.chassis.moves_gpus, account=account)
    return [*found, _torch_build()]


def _triton(config: Config) -> list[Finding]:
    try:
        folder = check_triton(config.ranker)
    except TritonError as error:
        detail, _, fix = str(error).rpartition("; ")
        return [Finding("triton", "failed", detail, fix)]
    return [Finding("triton", "ok", f"{folder} runs")] if folder else []


def _torch_build() -> Finding:
    version = importlib.metadata.version("torch")
    if version.endswith("+cpu"):
        return Finding("torch", "failed", f"torch {version} has no CUDA", "install its CUDA build")
    return Finding("torch", "ok", f"torch {version} is not the CPU build")


def _shared_folder(shared: Path, account: Account | None) -> Finding:
    """Checks the shared folder as the agent's user, since a file server may give root no rights."""
    if _may(account, "-d", StateFolder(shared).events):
        return Finding("storage", "ok", f"{shared} holds the site's data")
    return Finding(
        "storage",
        "failed",
        f"{shared} holds no events here, or cannot be read",
        "mount the control host's site.shared_dir at this path, and run `gputide import` there",
    )


def _rights(config: Config, account: Account, host: str) -> Finding:
    api, tls, shared = config.api, config.tls, config.site.shared_dir
    folders = [shared, StateFolder(shared).events, StateFolder(shared).models] if shared else []
    needs = [
        ("-x", "run", Path(sys.executable)),
        ("-x", "enter", config.ranker.triton_dir),
        *(("-x", "enter", path) for path in config.agent.data_dirs if path.exists()),
        *(("-r", "read", path) for path in (api.server_key_file, api.browser_key_file)),
        *(("-r", "read", path) for path in (api.metrics_key_file, api.user_token_secret_file)),
        *(("-r", "read", path) for path in (tls.cert_file, tls.key_file)),
        *(("-w", "write to", path) for path in folders if _may(account, "-e", path)),
    ]
    if lacking := [
        f"{verb} {path}" for test, verb, path in needs if path and not _may(account, test, path)
    ]:
        fix = f"give {account.name} those rights, and run the controller as that user too"
        return Finding("user", "failed", f"{account.name} cannot {', nor '.join(lacking)}", fix)
    # The controller runs as that user too, and needs the token.
    site = config.site
    controls = any(h.name == host and h.address == site.control_address for h in site.hosts)
    if (token := site.token_file) and not controls and _may(account, "-r", token):
        detail = f"Ray runs as {account.name}, who can read {token} and so command every agent"
        return Finding("user", "warning", detail, f"chown root {token}; chmod 600 {token}")
    return Finding("user", "ok", f"Ray and the gateway run as {account.name}")


def _job_rights(config: Config) -> Finding:
    """Checks that a job can reach its folder and its Python, and none of the site's secrets."""
    fix = "follow docs/install.md under 'A user for jobs'"
    try:
        user = job_account(config.agent.job_user)
    except HostError as error:
        return Finding("job-user", "failed", str(error).partition("; ")[0], fix)
    shared = config.site.shared_dir
    needs = [Path(sys.executable), shared, *filter(Path.exists, config.agent.data_dirs)]
    if closed := [str(path) for path in needs if path and not _may(user, "-x", path)]:
        return Finding("job-user", "failed", f"{user.name} cannot reach {', '.join(closed)}", fix)
    secrets = [*secret_files(config), *([StateFolder(shared).events] if shared else [])]
    if readable := [str(path) for path in secrets if _may(user, "-r", path)]:
        detail = f"jobs run as {user.name}, who can read {', '.join(readable)}"
        return Finding("job-user", "warning", detail, fix)
    return Finding("job-user", "ok", f"jobs run as {user.name}, who can read no key")


def _may(account: Account | None, test: str, path: Path) -> bool:
    ids = (account.uid, account.gid, account.groups) if account else (None, None, None)
    return not subprocess.call(["test", test, path], user=ids[0], group=ids[1], extra_groups=ids[2])


def versions() -> dict[str, str]:
    """The versions that hosts must share: Ray refuses a node with another Ray or Python."""
    installed = {name: importlib.metadata.version(name) for name in ("gputide", "ray", "torch")}
    # A control host may well have torch's CPU build.
    return {"python": platform.python_version()} | {
        name: version.partition("+")[0] for name, version in installed.items()
    }


def check_folder(check: str, folder: Path, *, may_be_made: bool = False) -> Finding:
    existing = next(path for path in (folder, *folder.parents) if path.exists() or not may_be_made)
    try:
        with tempfile.TemporaryFile(dir=existing):
            free = shutil.disk_usage(existing).free
    except OSError as error:
        detail = f"cannot write in {folder}: {error.strerror}"
        return Finding(check, "failed", detail, "make or mount it, and let this user write there")
    detail = f"{folder} has {free / 1e9:.1f} GB free"
    if free < _LEAST_FREE_BYTES:
        return Finding(check, "warning", detail, "free 5 GB or more, for data and checkpoints")
    return Finding(check, "ok", detail)


def check_port(ip: str, port: int, setting: str) -> Finding:
    """Checks that a port is free, for a part of the site that is not running."""
    try:
        socket.create_server((ip, port)).close()
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            fix = f"stop what `ss -ltnp sport = {port}` names, or change {setting}"
            return Finding("ports", "failed", f"port {port} on {ip} is in use", fix)
        detail = f"port {port} on {ip} cannot be opened: {error.strerror}"
        return Finding("ports", "failed", detail, f"correct that address, or {setting}")
    return Finding("ports", "ok", f"port {port} on {ip} is free")


def check_secrets(files: Iterable[Path | None]) -> Finding:
    present = [file for file in files if file and file.exists()]
    if open_to_all := [str(file) for file in present if file.stat().st_mode & 0o006]:
        detail = f"every user can read {', '.join(open_to_all)}"
        return Finding("secrets", "warning", detail, f"chmod o-rw {' '.join(open_to_all)}")
    return Finding("secrets", "ok", "no secret's file is open to every user")
