"""The site plan: the GPUs, hosts and addresses on which this machine's processes must agree.

The supervisor writes it once at start, and every process that it starts reads it.
"""

import socket
from pathlib import Path

import httpx
from pydantic import BaseModel

from gputide.config.credentials import trusting
from gputide.config.schema import Config
from gputide.config.state import StateFolder
from gputide.fabric.agent.client import AgentClient
from gputide.fabric.drivers.base import ChassisSettings, Gpu, Inventory
from gputide.fabric.ray_nodes import RayCluster
from gputide.models.settings import StoreSettings


class PoolGpu(BaseModel, frozen=True):
    id: str
    uuid: str
    # The host on which it serves.
    home: str
    # The chassis's own id for it, if the chassis does not know it by its UUID.
    chassis_id: str | None = None

    @property
    def in_chassis(self) -> str:
        return self.chassis_id or self.uuid


class Pool(BaseModel, frozen=True):
    gpus: tuple[PoolGpu, ...]
    # The host to which a chassis moves lent GPUs. None if they are lent where they are.
    training_host: str | None

    def trains_on(self, gpu: PoolGpu) -> str:
        return self.training_host or gpu.home

    def at_home(self) -> Inventory:
        """What a chassis would list with every GPU in its own host."""
        gpus = tuple(Gpu(gpu.id, gpu.uuid, gpu.home) for gpu in self.gpus)
        return Inventory(gpus, tuple(dict.fromkeys(gpu.home for gpu in self.gpus)))

    def in_lending_order(self) -> list[PoolGpu]:
        """The training host's own GPU goes first, as it needs no move."""
        return sorted(self.gpus, key=lambda gpu: gpu.home != self.training_host)


class HostPlan(BaseModel, frozen=True):
    name: str
    ip: str
    agent_url: str
    gateway_url: str | None


class Roles(BaseModel, frozen=True):
    """Which of the site's parts one command runs."""

    controller: bool = False
    head: bool = False
    simulator: bool = False
    agents: tuple[str, ...] = ()


class SitePlan(BaseModel, frozen=True):
    state: StateFolder
    config: Config
    roles: Roles
    pool: Pool
    hosts: tuple[HostPlan, ...]
    cluster: RayCluster
    dashboard_url: str
    chassis: ChassisSettings
    admin_url: str

    @classmethod
    def read(cls, path: Path) -> "SitePlan":
        return cls.model_validate_json(path.read_bytes())

    def write(self) -> None:
        """Saves the plan without the store's URL, which may hold a password.

        Processes find that URL in the event folder.
        """
        config = self.config.model_copy(update={"store": StoreSettings()})
        self.state.site_plan.touch(mode=0o600)
        self.state.site_plan.write_text(
            self.model_copy(update={"config": config}).model_dump_json()
        )

    @property
    def simulated(self) -> bool:
        return self.chassis.simulated

    @property
    def is_whole(self) -> bool:
        """Whether one command runs the whole site, as it does when no hosts are configured."""
        return not self.config.site.hosts

    @property
    def chassis_url(self) -> str:
        """Empty on a site with no chassis."""
        return " ".join(self.chassis.url)

    @property
    def gateway_urls(self) -> list[str]:
        return [host.gateway_url for host in self.hosts if host.gateway_url]

    @property
    def deployed_marker(self) -> Path:
        """A file that exists while Ray's head runs and has the Serve applications."""
        return self.cluster.scratch / "head" / "deployed"

    def host(self, name: str) -> HostPlan:
        return next(host for host in self.hosts if host.name == name)

    def http_client(self, token: str | None = None) -> httpx.AsyncClient:
        headers = {"authorization": f"Bearer {token}"} if token else {}
        verify = trusting(self.config.tls.ca_file)
        return httpx.AsyncClient(headers=headers, verify=verify, trust_env=False)

    def agents(self, http: httpx.AsyncClient) -> dict[str, AgentClient]:
        token, name = self.state.site_token.read_text(), f"{socket.gethostname()}:{self.state.root}"
        return {h.name: AgentClient(http, h.name, h.agent_url, token, name) for h in self.hosts}
