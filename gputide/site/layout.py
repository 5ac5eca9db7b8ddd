"""Lays a simulated site out on this machine's loopback addresses."""

import contextlib
import shutil
import socket
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gputide.config.schema import Config
from gputide.controller.pool import Pool, PoolGpu
from gputide.fabric.ray_nodes import RayCluster
from gputide.fabric.simulator.chassis import SimulatedChassis
from gputide.site.claims import ensure_token, free_ports, listen, lock_state, url_of
from gputide.site.plan import HostPlan, SitePlan
from gputide.state import StateFolder

# Ray would swap 127.0.0.1 for the machine's outward address. It leaves the others alone.
_HEAD_IP = "127.0.0.10"
_FIRST_HOST = 11
_LOCALHOST = "127.0.0.1"
_SCRATCH_PREFIX = "gputide-"


@dataclass(frozen=True)
class SiteOptions:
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


@contextlib.contextmanager
def lay_out(options: SiteOptions) -> Iterator[Layout]:
    state = options.state
    with contextlib.ExitStack() as held:
        lock = held.enter_context(lock_state(state))
        listeners: dict[str, socket.socket] = {}

        def open_url(ip: str, port: int = 0, flag: str = "--port") -> str:
            listener = held.enter_context(listen(ip, port, flag))
            listeners[url_of(listener)] = listener
            return url_of(listener)

        gateway_url = open_url(_LOCALHOST, options.port)
        admin_url = open_url(_LOCALHOST, options.admin_port, "--admin-port")
        chassis = SimulatedChassis(options.gpus)
        ips = {name: f"127.0.0.{n}" for n, name in enumerate(chassis.hosts, _FIRST_HOST)}
        hosts = tuple(
            HostPlan(
                name=name,
                ip=ip,
                agent_url=open_url(ip),
                gateway_url=gateway_url if name == chassis.hosts[0] else None,
            )
            for name, ip in ips.items()
        )
        scratch = held.enter_context(_run_folders(state))
        ray_port, dashboard_port = free_ports(_HEAD_IP, 2)
        plan = SitePlan(
            state=state,
            config=options.config,
            simulated=True,
            pool=Pool(
                gpus=tuple(PoolGpu(id=g.id, uuid=g.uuid, home=str(g.host)) for g in chassis.gpus),
                training_host=chassis.hosts[-1],
            ),
            hosts=hosts,
            cluster=RayCluster(f"{_HEAD_IP}:{ray_port}", state.ray_token, scratch),
            dashboard_url=f"http://{_HEAD_IP}:{dashboard_port}",
            chassis_url=open_url(_LOCALHOST),
            admin_url=admin_url,
        )
        state.site_plan.write_text(plan.model_dump_json(indent=2))
        yield Layout(plan, lock, listeners)


@contextlib.contextmanager
def _run_folders(state: StateFolder) -> Iterator[Path]:
    """Makes `run/` afresh, and yields a scratch folder with a path short enough for Ray."""
    link = state.run / "ray"
    if link.is_symlink() and link.readlink().name.startswith(_SCRATCH_PREFIX):
        _keep_ray_logs(link.readlink(), state.logs / "ray")  # Left by a crash.
        shutil.rmtree(link.readlink(), ignore_errors=True)
    shutil.rmtree(state.run, ignore_errors=True)
    state.run.mkdir(mode=0o700)
    for token in (state.admin_token, state.site_token, state.ray_token):
        ensure_token(token)
    scratch = Path(tempfile.mkdtemp(prefix=_SCRATCH_PREFIX, dir="/tmp"))
    link.symlink_to(scratch)
    try:
        yield scratch
    finally:
        _keep_ray_logs(scratch, state.logs / "ray")
        shutil.rmtree(scratch, ignore_errors=True)
        shutil.rmtree(state.run, ignore_errors=True)


def _keep_ray_logs(scratch: Path, kept: Path) -> None:
    if not (found := list(scratch.glob("*/session_2*/logs"))):
        return
    shutil.rmtree(kept, ignore_errors=True)
    for logs in found:
        with contextlib.suppress(OSError):
            shutil.copytree(logs, kept / logs.parent.parent.name, dirs_exist_ok=True)
