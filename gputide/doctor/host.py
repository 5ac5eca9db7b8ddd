"""What can be checked only on a GPU host itself. Its agent answers with this."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from gputide.config.schema import Config
from gputide.doctor.machine import check_folder, versions
from gputide.errors import UsageError
from gputide.fabric.agent.messages import Preflight
from gputide.fabric.errors import HostError
from gputide.fabric.preflight.findings import Finding
from gputide.fabric.preflight.host import check_host
from gputide.fabric.processes.account import Account
from gputide.site.layout import agent_account
from gputide.state import StateFolder


def preflight(config: Config, name: str) -> Preflight:
    findings = [*_hardware(config, name), *_account(config)]
    if shared := config.site.shared_dir:
        findings.append(_shared_folder(shared))
    if name == config.site.training_host:
        findings += [check_folder("data-disk", folder) for folder in config.agent.data_dirs]
    return Preflight(findings=findings, versions=versions())


def _hardware(config: Config, name: str) -> list[Finding]:
    if config.simulated:
        return [Finding("hardware", "skipped", "its GPUs and PCIe bus are simulated")]
    site = config.site
    own = [uuid for host in site.hosts if host.name == name for uuid in host.gpus.values()]
    most = sum(len(host.gpus) for host in site.hosts) if name == site.training_host else len(own)
    return check_host(own, most)


def _shared_folder(shared: Path) -> Finding:
    if any(StateFolder(shared).models.glob("*")) or StateFolder(shared).events.is_dir():
        return Finding("storage", "ok", f"{shared} holds the site's data")
    return Finding(
        "storage",
        "failed",
        f"{shared} holds no events and no model here",
        "mount the control host's site.shared_dir at this path, and run `gputide import` there",
    )


def _account(config: Config) -> Iterator[Finding]:
    try:
        account = agent_account(config)
    except (UsageError, HostError) as error:
        yield Finding("user", "failed", str(error), "run this as root, with agent.user set")
        return
    if not account:
        return
    shared, api = config.site.shared_dir, config.api
    needs = [
        ("-x", "run", Path(sys.executable)),
        *(("-r", "read", path) for path in (api.server_key_file, api.browser_key_file)),
        *(("-r", "read", path) for path in (config.tls.cert_file, config.tls.key_file)),
        *(("-w", "write to", path) for path in (shared, *(shared.glob("*/") if shared else ()))),
    ]
    lacking = [
        f"{verb} {path}" for test, verb, path in needs if path and not _may(account, test, path)
    ]
    if lacking:
        fix = f"give {account.name} those rights, and run the controller as that user too"
        yield Finding("user", "failed", f"{account.name} cannot {', nor '.join(lacking)}", fix)
    elif (token := config.site.token_file) and _may(account, "-r", token):
        detail = f"jobs run as {account.name}, who can read {token} and so command every agent"
        yield Finding("user", "warning", detail, f"chown root {token}; chmod 600 {token}")
    else:
        yield Finding("user", "ok", f"Ray and jobs run as {account.name}")


def _may(account: Account, test: str, path: os.PathLike[str]) -> bool:
    user, group, groups = account.uid, account.gid, account.groups
    return subprocess.call(["test", test, path], user=user, group=group, extra_groups=groups) == 0
