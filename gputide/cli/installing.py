"""`init` and `doctor`."""

import asyncio
import dataclasses
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from gputide.base.decoding import read_text
from gputide.base.errors import UsageError
from gputide.base.wording import count
from gputide.cli.common import MAX_GPUS, Context
from gputide.config.credentials import ensure_token
from gputide.config.loading import config_of
from gputide.config.schema import Config, HostSettings
from gputide.config.starter import fixed_hosts, hosts_in, render
from gputide.fabric.drivers.base import Inventory
from gputide.fabric.hardware import discovery
from gputide.fabric.simulator.chassis import SimulatedChassis
from gputide.runtime import topology
from gputide.runtime.sockets import is_local
from gputide.tools import text

_SECRETS = {"site.token_file", "api.server_key_file"}
_REAL_SITE: dict[str, Any] = {
    "site.shared_dir": "/srv/gputide",
    "site.token_file": "site.token",
    "api.server_key_file": "server.keys",
    "policy.shadow": True,
}


def init(
    context: Context,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE")] = Path("gputide.toml"),
    driver: Annotated[
        str | None, typer.Option(metavar="NAME", help="As chassis.driver; none for fixed GPUs.")
    ] = None,
    url: Annotated[
        list[str] | None, typer.Option("--url", metavar="URL", help="As chassis.url; repeatable.")
    ] = None,
    host: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=ADDRESS",
            help="A host of the site; repeatable. [default: all that have a GPU, with no address]",
        ),
    ] = None,
    gpus: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=FILE",
            help="With --driver none, a host's `nvidia-smi -L` in a file, or how many GPUs it has; "
            "repeatable. [default: NVML's, for a host that is this machine]",
        ),
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing file.")] = False,
) -> None:
    """Write a commented config for several hosts, and the site's secrets beside it.

    A chassis lists its own hosts and GPUs. Every --set goes into the file. With neither a chassis
    nor hosts, it is for one machine.
    """
    if output.exists() and not force:
        raise UsageError(f"{output} exists; choose another with --output, or add --force")
    chassis = {"chassis.driver": driver, "chassis.url": url}
    settings: dict[str, Any] = {
        **context.own_settings,
        **{key: value for key, value in chassis.items() if value},
    }
    settings = {"schedule.nightly": "02:00"} | {k: v for k, v in settings.items() if v is not None}
    settings.pop("site.hosts", None)
    config = config_of(settings)
    hosts: list[HostSettings] = []
    left_out: list[str] = []
    if not config.chassis.moves_gpus:
        if config.chassis.url or config.site.training_host:
            given = "--url" if config.chassis.url else "site.training_host"
            raise UsageError(f"--driver none means that there is no chassis; leave out {given}")
        hosts = _fixed_hosts(_addresses(host or ()), gpus or (), simulated=config.simulated)
    elif gpus:
        raise UsageError("--gpus is for GPUs that stay in their hosts; add --driver none")
    elif config.chassis.url:
        hosts, left_out = hosts_in(asyncio.run(_inventory(config)), _addresses(host or ()))
        if not hosts:
            raise UsageError("no host of the chassis has a GPU; see `gputide fabric attach`")
        settings = {"site.training_host": hosts[-1].name} | settings
    elif host or driver:
        raise UsageError(
            "--host and --driver need a chassis; give its address with --url, or --driver none if "
            "the GPUs stay in their hosts"
        )
    if hosts:
        user = {} if config.simulated else {"agent.user": "gputide"}
        settings = _REAL_SITE | user | {"chassis.driver": config.chassis.driver} | settings

    output.parent.mkdir(parents=True, exist_ok=True)
    secrets = [output.parent / settings[key] for key in settings.keys() & _SECRETS] if hosts else []
    for path in secrets:
        ensure_token(path)
    output.touch(mode=0o640)
    output.write_text(render(settings, hosts))
    to_do = _to_do(config_of(settings | {"site.hosts": hosts}), context.config) if hosts else []
    in_all = count(sum(len(each.gpus) for each in hosts), "GPU")
    what = f"{count(len(hosts), 'host')} with {in_all}" if hosts else "one machine"
    lines = [
        f"Wrote {output}, for {what}.",
        *(f"Secret: {path}" for path in sorted(secrets)),
        *(f"Left out: {each}" for each in left_out),
        *(f"To do: {each}" for each in to_do),
        f"Next: gputide doctor --config {output}",
    ]
    result = {"config": output, "hosts": hosts, "left_out": left_out, "to_do": to_do}
    context.report(result, "\n".join(map(text.printable, lines)))


def _fixed_hosts(
    addresses: Mapping[str, str], given: Sequence[str], *, simulated: bool
) -> list[HostSettings]:
    """The hosts with the GPUs that `--gpus` gives. A count leaves real GPUs' UUIDs to fill in."""
    sources = {name: source for name, _, source in (each.partition("=") for each in given)}
    if len(sources) < len(given):
        raise UsageError("--gpus names a host twice; give it once for each")
    for name, source in sources.items():
        if name not in addresses or not source:
            raise UsageError(
                f"--gpus {name}={source} is not NAME=FILE for a host that --host names; write it "
                "like --host host-1=10.0.0.11 --gpus host-1=gpus.txt"
            )
    made_up = (gpu.uuid for gpu in SimulatedChassis(MAX_GPUS * len(addresses)).gpus)
    uuids: dict[str, list[str]] = {}
    for name, address in addresses.items():
        if (source := sources.get(name, "")).isdecimal():
            if int(source) > MAX_GPUS:
                raise UsageError(f"--gpus {name}={source} is too many; a host has up to {MAX_GPUS}")
            uuids[name] = [next(made_up) if simulated else "" for _ in range(int(source))]
        elif source:
            uuids[name] = _uuids_in(Path(source))
        elif address and is_local(address) and not simulated:
            uuids[name] = [gpu.uuid for gpu in discovery.Machine().listing().gpus]
        else:
            raise UsageError(
                f"the GPUs of {name} are not known; save its `nvidia-smi -L` and add --gpus "
                f"{name}=FILE, or give their number with --gpus {name}=4"
            )
    return fixed_hosts(addresses, uuids)


def _uuids_in(listing: Path) -> list[str]:
    try:
        found = re.findall(r"\b(?:GPU|MIG)-[0-9a-fA-F-]{36}\b", read_text(listing))
    except OSError as error:
        raise UsageError(f"cannot read {listing}, which --gpus names: {error.strerror}") from None
    if not found:
        raise UsageError(f"{listing} names no GPU by its UUID; fill it with `nvidia-smi -L`")
    if any(uuid.startswith("MIG-") for uuid in found):
        raise UsageError(
            f"{listing} lists MIG instances, and gputide lends only whole GPUs; turn MIG off, or "
            "take those GPUs out of the file"
        )
    return found


def _to_do(written: Config, given: Config) -> list[str]:
    """What the written config still lacks.

    A store's URL may have been given in the environment, and then stays out of the file.
    """
    from gputide.runtime.stored_state import NEEDS_REDIS

    lacks_redis = not (given.store.url or topology.is_one_machine(written.site))
    return [*topology.gaps(written), *([NEEDS_REDIS] if lacks_redis else [])]


def doctor(
    context: Context,
    host: Annotated[str | None, typer.Option(metavar="NAME", help="Only this host.")] = None,
) -> None:
    """Check this machine, the chassis and every host. It changes nothing."""
    from gputide.tools.doctor import check_site

    names = [each.name for each in topology.hosts_of(context.config)]
    if host is not None and host not in names:
        known = ", ".join(names) or "none with an address"
        raise UsageError(f"there is no host {host!r}; site.hosts has {known}")
    found = asyncio.run(check_site(context.state, context.config, host))
    checks = [
        {"where": where, **dataclasses.asdict(finding)}
        for where, findings in found.items()
        for finding in findings
    ]
    tally = Counter(check["status"] for check in checks)
    parts = [f"{where}\n{text.findings(findings)}" for where, findings in found.items()]
    context.report(
        {"passed": not tally["failed"], "checks": checks}, "\n\n".join([*parts, text.tally(tally)])
    )
    if tally["failed"]:
        raise typer.Exit(1)


async def _inventory(config: Config) -> Inventory:
    from gputide.fabric.drivers.loader import open_driver

    driver = open_driver(config.chassis)
    try:
        return await driver.inventory()
    finally:
        await driver.aclose()


def _addresses(given: Sequence[str]) -> dict[str, Any]:
    pairs = [each.rpartition("=") for each in given]
    if wrong := [each for each, (name, _, _) in zip(given, pairs, strict=True) if not name]:
        raise UsageError(f"--host {wrong[0]} is not NAME=ADDRESS, such as host-1=10.0.0.11")
    hosts = config_of({"site.hosts": [{"name": n, "address": a} for n, _, a in pairs]}).site.hosts
    return {host.name: host.address for host in hosts}
