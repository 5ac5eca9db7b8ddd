"""`doctor`: checks this machine, the event store, the chassis and every host.

It works before a site runs and while it does, and changes nothing. Every failure comes with its
fix.
"""

import asyncio
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence

import httpx

from gputide.api.site_record import read_record
from gputide.base.errors import HostError, UsageError
from gputide.base.sqlite import UnsafeSqliteError, check_sqlite
from gputide.base.wording import count
from gputide.config.credentials import check_certificate, read_token, site_token, trusting
from gputide.config.plan import HostPlan
from gputide.config.schema import Config, SiteSettings
from gputide.config.state import StateFolder
from gputide.fabric.agent.client import AgentClient
from gputide.fabric.agent.messages import Preflight
from gputide.fabric.drivers import loader
from gputide.fabric.drivers.base import Inventory
from gputide.fabric.errors import ChassisError
from gputide.fabric.findings import Finding, Status
from gputide.fabric.hardware import discovery
from gputide.fabric.telemetry.readings import PortCounters
from gputide.models.data.events.loss import loss_notice
from gputide.models.data.events.redis.binding import RedisBinding
from gputide.models.data.events.redis.server import durability_doubt, durability_warning
from gputide.models.data.events.sqlite import database
from gputide.models.data.events.store import open_store
from gputide.models.data.events.switching import check_new_redis, connect
from gputide.models.errors import ModelsError
from gputide.runtime import topology
from gputide.runtime.checks import check_folder, check_port, check_secrets, preflight, versions
from gputide.runtime.sockets import is_local
from gputide.runtime.stored_state import NEEDS_REDIS, missing_events, spans_machines
from gputide.serving.api.access import Keys
from gputide.serving.errors import KeyFileError
from gputide.tools.gpu_placement import check_placement

_THIS_MACHINE = "this machine"
_CHASSIS = "chassis"

# Events are stamped by whichever gateway takes them, and a shopper's must stay in order.
_MOST_SKEW_S = 1

_START_IT = "start the store, or correct store.url"


async def check_site(
    state: StateFolder, config: Config, only: str | None
) -> dict[str, list[Finding]]:
    """The findings, by where each was made. With `only`, the checks of that host alone."""
    hosts = [host for host in topology.hosts_of(config) if only in (None, host.name)]
    found = {_THIS_MACHINE: [*_configuration(config), *_secrets(state, config)]}
    if not only:
        found[_THIS_MACHINE] += _control_host(state, config)
    inventory = None
    if config.chassis.url and config.chassis.moves_gpus:
        inventory, of_chassis = await _check_chassis(config)
        found |= {} if only else {_CHASSIS: of_chassis}
    by_host = await asyncio.gather(*(_host(config, host, inventory) for host in hosts))
    return found | {host.name: findings for host, findings in zip(hosts, by_host, strict=True)}


def _configuration(config: Config) -> Iterator[Finding]:
    yield Finding("versions", "ok", ", ".join(map(" ".join, versions().items())))
    site = config.site
    if not site.hosts:
        yield from _one_machine(config)
        return
    gaps = [_failure("config", gap) for gap in topology.gaps(config)]
    yield from gaps
    if any(h.name == site.training_host and h.address == site.control_address for h in site.hosts):
        detail = "the controller is on the training host, where a job can starve it"
        yield Finding("config", "warning", detail, "give site.control_address of another machine")
    elif not gaps:
        yield Finding("config", "ok", "it describes a whole site")


def _one_machine(config: Config) -> Iterator[Finding]:
    """Checks what plain `up` would use."""
    if gap := topology.key_gap(config):
        yield _failure("config", gap)
    if config.simulated:
        yield Finding("hardware", "skipped", "chassis.simulated is set, so `up` simulates its GPUs")
        return
    try:
        gpus = discovery.Machine().usable_gpus()
    except HostError as error:
        yield _failure("hardware", str(error))
        return
    if not gpus:
        yield Finding("hardware", "ok", "no GPU is visible, so `up` serves and retrains on the CPU")
        return
    yield Finding("hardware", "ok", f"`up` uses {', '.join(map(str, gpus))}")
    yield from preflight(config, None, [gpu.uuid for gpu in gpus]).findings


def _failure(check: str, message: str) -> Finding:
    """A finding from a message that ends in "; " and the fix."""
    detail, _, fix = message.rpartition("; ")
    return Finding(check, "failed", detail, fix)


def _secrets(state: StateFolder, config: Config) -> Iterator[Finding]:
    try:
        Keys.load(config.api, controller="")
        check_certificate(config.tls)
        if config.site.hosts:
            site_token(config.site)
        for path in (state.admin_token, state.viewer_token):
            if os.access(path, os.R_OK) and path.stat().st_size:
                read_token(path)
    except (UsageError, KeyFileError) as error:
        yield Finding(
            "secrets", "failed", str(error), "correct that file, or the key that names it"
        )
    api = config.api
    files = [config.site.token_file, config.chassis.password_file, config.tls.key_file]
    files += [api.server_key_file, api.metrics_key_file, api.user_token_secret_file]
    yield check_secrets([*files, state.admin_token, state.viewer_token])
    if config.tls.cert_file:
        yield Finding("tls", "ok", "the site's listeners speak HTTPS")
    elif gap := topology.plain_http_gap(config):
        if not config.site.hosts:  # A described site has it among its config's gaps.
            yield _failure("tls", gap)
    elif topology.exposed_addresses(config):
        fix = "run deploy/make-certificates, and fill in the [tls] section"
        yield Finding("tls", "warning", "tokens and keys cross the network unencrypted", fix)


def _control_host(state: StateFolder, config: Config) -> Iterator[Finding]:
    site = config.site
    if site.control_address and not is_local(site.control_address):
        detail = f"this machine is not the control host, {site.control_address}"
        yield Finding("control-host", "skipped", detail)
        return
    yield check_folder("storage", state.root, may_be_made=True)
    if state.shared:
        yield check_folder("storage", state.shared)
    yield from _check_store(state, config)
    if read_record(state):
        yield Finding("ports", "skipped", "the site is running, and has its ports")
        return
    yield check_port(config.admin.address, config.admin.port, "admin.port")
    if site.control_address:
        ray_address = topology.ray_address(site)
        yield check_port(ray_address, site.ray_port, "site.ray_port")
        yield check_port(ray_address, site.ray_dashboard_port, "site.ray_dashboard_port")
    elif not site.hosts:
        yield check_port(config.api.address, config.api.port, "api.port")


async def _host(config: Config, host: HostPlan, inventory: Inventory | None) -> list[Finding]:
    def findings_in(checked: Preflight) -> list[Finding]:
        if checked.gpus is None:
            return checked.findings
        return [*checked.findings, check_placement(config.site, host.name, checked.gpus, inventory)]

    try:
        token, verify = site_token(config.site), trusting(config.tls.ca_file)
        async with httpx.AsyncClient(verify=verify, trust_env=False) as http:
            agent = AgentClient(http, host.name, host.agent_url, token, "doctor")
            return await ask_agent(agent, findings_in=findings_in)
    except (HostError, UsageError) as error:
        if not is_local(host.ip) or check_port(host.ip, config.agent.port, "").fix:
            fix = (
                f"run `gputide agent` on {host.name} with this token and authority, on an open port"
            )
            return [Finding("agent", "failed", str(error), fix)]
    return [
        Finding("agent", "skipped", "it does not answer, so this host is checked directly"),
        check_port(host.ip, config.agent.port, "agent.port"),
        check_port(host.ip, config.api.port, "api.port"),
        *findings_in(await asyncio.to_thread(preflight, config, host.name)),
    ]


async def ask_agent(
    agent: AgentClient,
    clock: Callable[[], float] = time.time,
    findings_in: Callable[[Preflight], list[Finding]] = lambda checked: checked.findings,
) -> list[Finding]:
    """Asks a host's agent for its checks, and compares that host with this machine."""
    preflight = await agent.preflight()
    asked_s, host_s, answered_s = clock(), (await agent.status()).time, clock()
    return [
        Finding("agent", "ok", "it answers, and takes the site's token"),
        _compare_clocks(max(asked_s - host_s, host_s - answered_s, 0)),
        _compare_versions(preflight.versions, versions()),
        *findings_in(preflight),
    ]


def _compare_clocks(least_skew_s: float) -> Finding:
    if least_skew_s > _MOST_SKEW_S:
        detail = f"its clock is {least_skew_s:.1f} s from this machine's"
        return Finding("clock-skew", "failed", detail, "run chrony or another NTP client on both")
    return Finding("clock-skew", "ok", f"its clock is within {_MOST_SKEW_S} s of this machine's")


def _compare_versions(theirs: Mapping[str, str], ours: Mapping[str, str]) -> Finding:
    if differing := [name for name in ours if theirs.get(name) != ours[name]]:
        detail = "; ".join(f"{n} is {theirs.get(n)} there, and {ours[n]} here" for n in differing)
        fix = "install one release everywhere, on the same Python and with constraints.txt"
        return Finding("versions", "failed", detail, fix)
    return Finding("versions", "ok", "the same as this machine's")


async def _check_chassis(config: Config) -> tuple[Inventory | None, list[Finding]]:
    """Checks that the chassis answers, and holds what the configuration says."""
    try:
        driver = loader.open_driver(config.chassis)
        try:
            inventory, ports = await driver.inventory(), await driver.ports()
        finally:
            await driver.aclose()
    except ChassisError as error:
        fix = "correct the [chassis] section until `gputide fabric list` works"
        return None, [Finding("chassis", "failed", str(error), fix)]
    listed = f"{count(len(inventory.gpus), 'GPU')} and {count(len(inventory.hosts), 'host')}"
    return inventory, [
        Finding("chassis", "ok", f"{config.chassis.driver} lists {listed}"),
        *_ownership(config.site, inventory),
        *_links(config.site, ports),
    ]


def _ownership(site: SiteSettings, inventory: Inventory) -> Iterator[Finding]:
    listed = {name: gpu for gpu in inventory.gpus for name in (gpu.uuid, gpu.id)}
    rewrite = "correct site.hosts; `gputide fabric list` shows the chassis's names"
    for host in site.hosts:
        if host.name not in inventory.hosts:
            yield Finding("ownership", "failed", f"the chassis has no host {host.name}", rewrite)
        for name, known_as in (host.gpus | host.chassis_ids).items():
            if not (gpu := listed.get(known_as)):
                yield Finding(
                    "ownership", "failed", f"the chassis has no {name} ({known_as})", rewrite
                )
            elif gpu.problem:
                yield Finding(
                    "ownership", "failed", gpu.problem, "give it one owner on the chassis"
                )
            elif gpu.host not in (None, *(each.name for each in site.hosts)):
                detail = f"{name} is on {gpu.host}, which is not a host of this site"
                fix = f"release it there, and run `gputide fabric detach {gpu.id}`"
                yield Finding("ownership", "failed", detail, fix)
            else:
                away = "" if gpu.host == host.name else f", and its home is {host.name}"
                yield Finding("ownership", "ok", f"{name} is on {gpu.host or 'no host'}{away}")


def _links(site: SiteSettings, ports: Sequence[PortCounters]) -> Iterator[Finding]:
    ours = [port for port in ports if port.host in [host.name for host in site.hosts]]
    if not ours:
        yield Finding("switch-links", "skipped", "the chassis reports no port of these hosts")
    elif down := [f"{port.id} ({port.host})" for port in ours if port.link_up is False]:
        fix = "power those hosts on, and reseat their cables"
        yield Finding("switch-links", "failed", f"no link on {', '.join(down)}", fix)
    else:
        yield Finding("switch-links", "ok", f"no link is down on {count(len(ours), 'host port')}")


def _check_store(state: StateFolder, config: Config) -> Iterator[Finding]:
    """Checks SQLite and the event store, without moving the events to another store."""
    try:
        check_sqlite(state.journal)
    except UnsafeSqliteError as error:
        yield _finding("failed", str(error), check="storage")
    try:
        yield from _event_store(state, config)
    except (ModelsError, OSError) as error:
        yield _finding("failed", str(error))


def _event_store(state: StateFolder, config: Config) -> Iterator[Finding]:
    present_url = RedisBinding(state.events).url()
    url = config.store.url or present_url
    has_data = any(state.events.glob("*"))
    if not url:
        if spans_machines(config):
            yield _finding("failed", NEEDS_REDIS)
            return
        database.check_folder_suits_sqlite(state.events)
    if url and url != present_url:
        check_new_redis(state.events, url)
    warnings = [_redis_settings(url)] if url else []
    if has_data and url == present_url:
        with open_store(state.events) as store:
            notice = loss_notice(store.loss())
        fix = "see what comes back, and how, in docs/stores.md"
        warnings.append(Finding("store", "warning", notice, fix) if notice else None)
    if loss := missing_events(state):
        warnings.append(_finding("warning", loss))
    elif not has_data and config.site.hosts:
        advice = "the site has no events yet; run `gputide import` with this config"
        warnings.append(_finding("warning", advice))
    if any(warnings):
        yield from filter(None, warnings)
    elif url or has_data:
        yield Finding("store", "ok", f"{'Redis' if url else 'SQLite'} answers")


def _redis_settings(url: str) -> Finding | None:
    with connect(url) as server:
        warning = durability_warning(server) or durability_doubt(server)
    return _finding("warning", warning) if warning else None


def _finding(status: Status, message: str, check: str = "store") -> Finding:
    """A finding from a message that has the cause, and then perhaps "; " and the fix."""
    detail, _, fix = message.partition("; ")
    return Finding(check, status, detail, fix or _START_IT)
