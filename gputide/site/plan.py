"""Everything that a site's processes must agree on. Written once at start, and read by each."""

from pathlib import Path

from pydantic import BaseModel

from gputide.config.schema import Config
from gputide.controller.pool import Pool
from gputide.fabric.ray_nodes import RayCluster
from gputide.state import StateFolder


class HostPlan(BaseModel, frozen=True):
    name: str
    ip: str
    agent_url: str
    gateway_url: str | None


class SitePlan(BaseModel, frozen=True):
    state: StateFolder
    config: Config
    simulated: bool
    pool: Pool
    hosts: tuple[HostPlan, ...]
    cluster: RayCluster
    dashboard_url: str
    chassis_url: str
    admin_url: str

    @property
    def gateway_urls(self) -> list[str]:
        return [host.gateway_url for host in self.hosts if host.gateway_url]

    def handover(self, host: str) -> Path:
        """Where that host's agent hands the listening socket to its gateway."""
        return self.cluster.scratch / f"{host}.sock"
