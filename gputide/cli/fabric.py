"""`fabric list|attach|detach`: they talk to the chassis alone, for commissioning.

They bypass the controller, so they refuse to move a GPU that a site may be using.
"""

import asyncio
import contextlib
import fcntl
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

import typer

from gputide.api.client import AdminClient
from gputide.api.status import GpuStatus
from gputide.base.errors import GputideError, UsageError
from gputide.cli.common import Context
from gputide.config.loading import config_of
from gputide.config.schema import SiteSettings
from gputide.config.state import StateFolder
from gputide.fabric.drivers.base import ChassisDriver, ChassisSettings, Gpu, Inventory
from gputide.fabric.errors import ChassisSettingsError, UnknownNameError
from gputide.tools import text

GpuName = Annotated[str, typer.Argument(metavar="GPU", help="Its id on the chassis, or its UUID.")]
Driver = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="redfish-zones, redfish-composition, h3, or a plug-in."),
]
Urls = Annotated[
    list[str] | None,
    typer.Option("--url", metavar="URL", help="The management address. For h3, once for each."),
]
Username = Annotated[
    str | None, typer.Option(metavar="USER", help="Log in. Without it, there is no login.")
]
PasswordFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="[default: GPUTIDE_CHASSIS_PASSWORD]")
]
CaFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The authority that signed its certificate.")
]
Fingerprint = Annotated[
    str | None,
    typer.Option(metavar="SHA256", help="Trust only this certificate, in place of --ca-file."),
]
Form = Annotated[
    Literal["auto", "action", "patch"] | None,
    typer.Option(help="How Redfish is written to. auto takes an action if one is advertised."),
]


def list_gpus(
    context: Context,
    driver: Driver = None,
    urls: Urls = None,
    username: Username = None,
    password_file: PasswordFile = None,
    ca_file: CaFile = None,
    fingerprint: Fingerprint = None,
) -> None:
    """List every GPU and host of a chassis. It needs no site.

    An option that is left out comes from [chassis] in the config.
    """
    settings = _settings(context, driver, urls, username, password_file, ca_file, fingerprint)
    inventory = _on_chassis(settings, lambda chassis: chassis.inventory())
    rows = [
        (gpu.id, gpu.uuid or "-", f"unknown: {gpu.problem}" if gpu.problem else gpu.host or "free")
        for gpu in inventory.gpus
    ]
    gpus = text.table([("GPU", "UUID", "HOST"), *rows]) if rows else "The chassis lists no GPU."
    hosts = text.printable(", ".join(inventory.hosts) or "none")
    context.report(inventory, f"{gpus}\n\nHosts: {hosts}")


def attach(
    context: Context,
    gpu: GpuName,
    host: Annotated[str, typer.Argument(metavar="HOST", help="Its id, as `fabric list` shows it.")],
    driver: Driver = None,
    urls: Urls = None,
    username: Username = None,
    password_file: PasswordFile = None,
    ca_file: CaFile = None,
    fingerprint: Fingerprint = None,
    form: Form = None,
) -> None:
    """Give a free GPU to a host. A GPU that a running site uses is refused."""
    settings = _settings(context, driver, urls, username, password_file, ca_file, fingerprint, form)
    _move(context, settings, gpu, host)


def detach(
    context: Context,
    gpu: GpuName,
    driver: Driver = None,
    urls: Urls = None,
    username: Username = None,
    password_file: PasswordFile = None,
    ca_file: CaFile = None,
    fingerprint: Fingerprint = None,
    form: Form = None,
) -> None:
    """Take a GPU from its host. A GPU that a running site uses is refused.

    The host must have released the GPU first. A chassis cannot tell whether it has, and a host
    that loses a GPU in use can crash.
    """
    settings = _settings(context, driver, urls, username, password_file, ca_file, fingerprint, form)
    _move(context, settings, gpu, None)


def _move(context: Context, settings: ChassisSettings, name: str, host: str | None) -> None:
    async def move(chassis: ChassisDriver) -> Inventory:
        before = await chassis.inventory()
        gpu = before.gpu(name)
        _refuse_if_in_use(context, gpu, settings.url)
        if host is not None:
            await chassis.attach(gpu.id, host)
        else:
            if gpu.host:
                warning = f"{gpu.host} must have released {gpu.id}: the chassis cannot check that."
                context.say(text.printable(warning))
            await chassis.detach(gpu.id)
        # The driver has confirmed the move. Reading the inventory again could only add a failure.
        gpus = (
            replace(each, host=host, problem=None) if each is gpu else each for each in before.gpus
        )
        return replace(before, gpus=tuple(gpus))

    inventory = _on_chassis(settings, move)
    gpu = inventory.gpu(name)
    context.report(
        inventory, text.printable(f"{gpu.id} is {f'on {gpu.host}' if gpu.host else 'free'}.")
    )


def _on_chassis(
    settings: ChassisSettings, work: Callable[[ChassisDriver], Awaitable[Inventory]]
) -> Inventory:
    from gputide.fabric.drivers.loader import open_driver

    async def run() -> Inventory:
        async with contextlib.aclosing(open_driver(settings)) as chassis:
            return await work(chassis)

    try:
        return asyncio.run(run())
    except (ChassisSettingsError, UnknownNameError) as error:
        raise UsageError(text.printable(str(error))) from None


def _settings(
    context: Context,
    driver: str | None,
    urls: list[str] | None,
    username: str | None,
    password_file: Path | None,
    ca_file: Path | None,
    fingerprint: str | None,
    form: str | None = None,
) -> ChassisSettings:
    flags = {
        "driver": driver,
        "url": " ".join(urls) if urls else None,
        "username": username,
        "password_file": password_file,
        "ca_file": ca_file,
        "fingerprint": fingerprint,
        "form": form,
    }
    given = {key: value for key, value in flags.items() if value is not None}
    configured = context.config.chassis
    kept = configured.model_dump()
    asked = _checked(given)
    # The config's login and fingerprint are for the config's chassis.
    if asked.url and configured.url and not _same_address(asked.url, configured.url):
        kept |= {"username": None, "password_file": None, "fingerprint": None}
    if ca_file or fingerprint:  # Either flag takes the place of the config's way to trust.
        kept |= {"ca_file": None, "fingerprint": None}
    settings = _checked(kept | given)
    if not settings.moves_gpus or (not settings.url and _runs_without_chassis(context)):
        raise UsageError(
            "this site has no chassis, so its GPUs stay in their hosts; `gputide gpus list` shows "
            "them, and --driver with --url names a chassis"
        )
    return settings


def _runs_without_chassis(context: Context) -> bool:
    site = context.running_site()
    return site is not None and not site.status().chassis_url


def _checked(values: Mapping[str, object]) -> ChassisSettings:
    return config_of({f"chassis.{key}": value for key, value in values.items()}).chassis


def _refuse_if_in_use(context: Context, gpu: Gpu, urls: Iterable[str]) -> None:
    site = context.running_site()
    if site is None:
        if _is_locked(context.state):
            raise GputideError(
                f"a site is running on the state folder {context.state.root}, but its controller "
                f"does not answer, so it may be using {gpu.id}; try again once `gputide status` "
                "works, or stop the site"
            )
        _refuse_if_configured(context.config.site, gpu)
        return
    status = site.status()
    same_chassis = _same_address(urls, status.chassis_url.replace(",", " ").split())
    for used in status.gpus:
        # All simulators have the same UUIDs, and chassis of one make have the same ids.
        same_uuid = used.uuid == gpu.uuid and (same_chassis or not status.simulated)
        if (
            same_uuid or (same_chassis and gpu.id in (used.id, used.chassis_id))
        ) and not _is_outside_site(site, used):
            raise GputideError(
                f"{gpu.id} is in use by the site at {status.admin_url} ({used.use}); move it with "
                "`gputide gpus move`, which has its host release it first, or stop the site"
            )


def _is_outside_site(site: AdminClient, gpu: GpuStatus) -> bool:
    """Whether the GPU is quarantined on no host of the site, so that the site cannot hold it."""
    return gpu.use == "quarantined" and gpu.host not in [h.name for h in site.telemetry().hosts]


def _refuse_if_configured(site: SiteSettings, gpu: Gpu) -> None:
    """Refuses a GPU that the config lists, as agents go on serving without their controller."""
    listed = {name for host in site.hosts for name in (host.gpus | host.chassis_ids).values()}
    if listed & {gpu.id, gpu.uuid} and gpu.host in [host.name for host in site.hosts]:
        raise GputideError(
            f"{gpu.id} is in site.hosts, so {gpu.host} may be using it; move it with `gputide gpus "
            "move`, or stop that host's agent, release the GPU, and run this without --config"
        )


def _same_address(some: Iterable[str], others: Iterable[str]) -> bool:
    """Whether any of the first URLs has the host and port of one of the others."""
    return not set(map(_address, some)).isdisjoint(map(_address, others))


def _address(url: str) -> str:
    parts = urlsplit(url.lower())
    address = parts.netloc.removesuffix(":443" if parts.scheme == "https" else ":80")
    return address.replace("localhost", "127.0.0.1")


def _is_locked(state: StateFolder) -> bool:
    try:
        with state.lock.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
