"""Claims what a site needs on this machine before any of its processes starts.

That is the lock on its state folder, its listening sockets, its tokens and its working folders. The
result is a `Layout`, which holds the `SitePlan` that every process then reads.
"""

import contextlib
import dataclasses
import glob
import os
import shutil
import socket
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import psutil

from gputide.base.errors import GputideError, UsageError
from gputide.base.locks import try_lock
from gputide.base.logs.log import Limits
from gputide.base.logs.ray_folder import trim
from gputide.base.processes.account import Account
from gputide.base.wording import count
from gputide.config.credentials import ensure_token, new_token, read_token, site_token, write_tokens
from gputide.config.plan import HostPlan, Pool, Roles, SitePlan
from gputide.config.schema import Config
from gputide.config.state import StateFolder
from gputide.fabric.drivers.base import NO_CHASSIS, ChassisSettings
from gputide.fabric.ray_nodes import LOOPBACK, RayCluster
from gputide.runtime import topology
from gputide.runtime.sockets import free_ports, is_local, listen, url_of

# The agents of a site on one machine have the addresses from 127.0.0.11 up.
_FIRST_HOST = 11
_SCRATCH_PREFIX = "gputide-"
# Where the scratch folders lie, by the name of their link in `run/`.
_PLACES = {"ray": "/tmp", "ray-serving": "/dev/shm"}

_LEFTOVERS_END_WITHIN_S = 30


@dataclass(frozen=True)
class SiteOptions:
    """What defines a site that runs whole on this machine, real or simulated."""

    state: StateFolder
    config: Config
    gpus: int
    port: int
    admin_port: int


@dataclass(frozen=True)
class Layout:
    plan: SitePlan
    lock: int
    # By URL. They stay open here, so a part that is started again keeps its address.
    listeners: dict[str, socket.socket]


class Scratch(NamedTuple):
    """Two folders with paths short enough for Ray's sockets."""

    disk: Path
    memory: Path


@dataclass
class _Claims:
    """Takes the state folder's lock, and then sockets and folders, which `held` gives back."""

    state: StateFolder
    config: Config
    held: contextlib.ExitStack
    listeners: dict[str, socket.socket] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._lock = self.held.enter_context(lock_state(self.state))

    def listen(self, ip: str, port: int = 0, flag: str = "--port", scheme: str = "http") -> str:
        listener = self.held.enter_context(listen(ip, port, flag))
        # A client cannot call "any address", nor would a certificate name it.
        url = url_of(listener, scheme).replace("//0.0.0.0:", f"//{LOOPBACK}:")
        self.listeners[url] = listener
        return url

    def admin_api(self, port: int, flag: str) -> str:
        for token in (self.state.admin_token, self.state.viewer_token):
            ensure_token(token)
            read_token(token)  # A weak one is refused before any part starts.
        return self.listen(self.config.admin.address, port, flag, self.config.tls.scheme)

    def scratch(self, token: str, account: Account | None = None) -> Scratch:
        return self.held.enter_context(
            run_folder(self.state, token, account, self.config.logs.limits)
        )

    def layout(self, plan: SitePlan) -> Layout:
        plan.write()
        return Layout(plan, self._lock, self.listeners)


def lay_out_simulated(options: SiteOptions) -> AbstractContextManager[Layout]:
    options = dataclasses.replace(options, config=options.config.as_simulated())
    driver = ChassisSettings().driver if options.config.chassis.moves_gpus else NO_CHASSIS
    pool = topology.simulated_pool(options.config, options.gpus)
    return _lay_out_whole(options, pool, ChassisSettings(driver=driver, simulated=True))


def lay_out_machine(options: SiteOptions, uuids: Sequence[str]) -> AbstractContextManager[Layout]:
    """A real site of this machine alone, with these GPUs or none."""
    pool = topology.machine_pool(options.config, uuids)
    return _lay_out_whole(options, pool, ChassisSettings(driver=NO_CHASSIS))


@contextlib.contextmanager
def _lay_out_whole(options: SiteOptions, pool: Pool, chassis: ChassisSettings) -> Iterator[Layout]:
    """A site whose parts all run on this machine, and reach each other on loopback."""
    state, config = options.state, options.config
    names = pool.at_home().hosts or (topology.FIRST_HOST,)
    if gap := topology.key_gap(config) or topology.plain_http_gap(config):
        raise UsageError(gap)
    if (gateways := config.sim.gateways) > len(names):
        raise UsageError(
            f"sim.gateways is {gateways}, but a host has one at most, and the site has "
            f"{count(len(names), 'host')}; lower it or raise "
            + ("--gpus" if chassis.moves_gpus else "sim.hosts")
        )
    with contextlib.ExitStack() as held:
        claims = _Claims(state, config, held)
        address = config.api.address
        scheme = "http" if topology.is_loopback(address) else config.tls.scheme
        gateway_urls = {names[0]: claims.listen(address, options.port, scheme=scheme)}
        admin_url = claims.admin_api(options.admin_port, "--admin-port")
        gateway_urls |= {name: claims.listen(LOOPBACK) for name in names[1:gateways]}
        ips = {name: f"127.0.0.{n}" for n, name in enumerate(names, _FIRST_HOST)}
        hosts = tuple(
            HostPlan(
                name=name,
                ip=ip,
                agent_url=claims.listen(ip),
                gateway_url=gateway_urls.get(name),
            )
            for name, ip in ips.items()
        )
        if chassis.moves_gpus:
            chassis = chassis.model_copy(update={"url": (claims.listen(LOOPBACK),)})
        scratch = claims.scratch(new_token())
        ray_port, dashboard_port = free_ports(LOOPBACK, 2)
        yield claims.layout(
            SitePlan(
                state=state,
                config=config.model_copy(update={"chassis": chassis}),
                roles=Roles(controller=True, head=True, simulator=chassis.moves_gpus, agents=names),
                pool=pool,
                hosts=hosts,
                cluster=RayCluster(f"{LOOPBACK}:{ray_port}", state.ray_token, *scratch),
                dashboard_url=f"http://{LOOPBACK}:{dashboard_port}",
                chassis=chassis,
                admin_url=admin_url,
            )
        )


@contextlib.contextmanager
def lay_out_configured(state: StateFolder, config: Config, roles: Roles) -> Iterator[Layout]:
    """This machine's share of the site that the configuration describes."""
    topology.require_complete(config)
    site, control = config.site, str(config.site.control_address)
    if (roles.controller or roles.head) and not is_local(control):
        raise UsageError(f"site.control_address is {control}, which this machine does not have")
    token, account = site_token(site), agent_account(config) if roles.agents else None
    if not roles.controller:
        state = dataclasses.replace(
            state, role="-".join(["agent", *roles.agents]) if roles.agents else "head"
        )
    with contextlib.ExitStack() as held:
        claims, hosts = _Claims(state, config, held), topology.hosts_of(config)
        for host in (host for host in hosts if host.name in roles.agents):
            claims.listen(host.ip, config.agent.port, "agent.port", config.tls.scheme)
            claims.listen(host.ip, config.api.port, "api.port", config.tls.scheme)
        admin_url = claims.admin_api(config.admin.port, "admin.port") if roles.controller else ""
        scratch, ray_ip = claims.scratch(token, account), topology.ray_address(config.site)
        yield claims.layout(
            SitePlan(
                state=state,
                config=config,
                roles=roles,
                pool=topology.pool_of(config),
                hosts=hosts,
                cluster=RayCluster(f"{ray_ip}:{site.ray_port}", state.ray_token, *scratch),
                dashboard_url=f"http://{ray_ip}:{site.ray_dashboard_port}",
                chassis=config.chassis,
                admin_url=admin_url,
            )
        )


def agent_account(config: Config) -> Account | None:
    """The user as whom an agent runs Ray and the gateway. None means the agent's own user.

    On one machine with no `site.hosts`, everything runs as whoever started it.
    """
    if not config.site.hosts:
        return None
    user, real = config.agent.user, not config.simulated
    account = Account.named(user) if user else None
    if real and not (account and account.uid):
        raise UsageError(
            f"agent.user is {user or 'not set'}, but Ray and jobs must not run as root; "
            "name an unprivileged user"
        )
    if account and account.uid == os.geteuid():
        account = None
    if not os.geteuid():
        return account
    if real and config.chassis.moves_gpus:
        raise UsageError("the agent must be root, for hot-plug and to run jobs as agent.user")
    if account:
        raise UsageError(f"only root can run Ray as agent.user, {user}; start the agent as root")
    if real and config.agent.job_user != user:
        raise UsageError(
            f"only root can run jobs as agent.job_user, {config.agent.job_user}, who cannot read "
            f"the site's keys; start the agent as root, or set agent.job_user to {user} if jobs "
            "may read them"
        )
    return None


@contextlib.contextmanager
def run_folder(
    state: StateFolder, site_token: str, account: Account | None, limits: Limits
) -> Iterator[Scratch]:
    """Makes `run/` and the scratch folders afresh."""
    kept_logs = state.logs / (f"ray-{state.role}" if state.role else "ray")
    left_by_a_crash = [] if state.run_is_copied() else _scratch_folders(state.run)
    _clear(state.run, kept_logs, limits, left_by_a_crash)
    state.run.mkdir(mode=0o700)
    state.run_origin.write_text(str(state.run.resolve()))
    write_tokens(state, site_token, account)
    for link, place in _PLACES.items():
        (state.run / link).symlink_to(tempfile.mkdtemp(prefix=_SCRATCH_PREFIX, dir=place))
    scratch = Scratch(*_scratch_folders(state.run))
    (scratch.disk / "tmp").mkdir()
    if account:
        account.give(scratch.disk / "tmp")
        for folder in (state.root, state.run, *scratch):
            account.share(folder, 0o750)
        state.logs.mkdir(exist_ok=True)
        account.share(state.logs, 0o1770)  # Sticky: the user cannot replace root's logs.
    try:
        yield scratch
    finally:
        _clear(state.run, kept_logs, limits, scratch)


def _scratch_folders(run: Path) -> list[Path]:
    linked = [(run / link).readlink() for link in _PLACES if (run / link).is_symlink()]
    return [folder for folder in linked if folder.name.startswith(_SCRATCH_PREFIX)]


def _clear(run: Path, kept_logs: Path, limits: Limits, scratch: Sequence[Path]) -> None:
    _keep_ray_logs(scratch, kept_logs, limits)
    for folder in (*scratch, run):
        shutil.rmtree(folder, ignore_errors=True)


def _keep_ray_logs(scratch: Sequence[Path], kept: Path, limits: Limits) -> None:
    """Copies Ray's logs out of the scratch folders, which are about to be deleted.

    Links are never followed: a job may have made them, and we may be root.
    """
    found = [
        folder / logs
        for folder in scratch
        # Unlike `Path.glob`, it passes over a node's folder that is deleted meanwhile.
        for logs in glob.glob("*/session_2*/logs", root_dir=folder)  # noqa: PTH207
        if not _has_link(folder / logs, folder)
    ]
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


@contextlib.contextmanager
def lock_state(state: StateFolder) -> Iterator[int]:
    """Locks the state folder, and yields the lock's descriptor.

    The site's processes inherit it, so the lock is free only when all of them are gone.
    """
    state.create()
    with state.lock.open("a+") as file:
        give_up_at = time.monotonic() + _LEFTOVERS_END_WITHIN_S
        while not try_lock(file.fileno()):
            owner = state.lock.read_text().strip()
            if (owner and _is_alive(int(owner))) or time.monotonic() > give_up_at:
                what = f"the {state.role}" if state.role else "a site"
                raise GputideError(
                    f"{what} is already running on the state folder {state.root} (pid {owner}); "
                    "stop it, or choose another folder with --state-dir"
                )
            time.sleep(0.1)  # Its owner crashed, and its parts are on their way out.
        file.truncate(0)
        print(os.getpid(), file=file, flush=True)
        yield file.fileno()


def _is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
