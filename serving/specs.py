"""What to deploy, and under which names."""

from dataclasses import dataclass
from pathlib import Path

from gputide.serving.settings import ApiSettings

RANKER_DEPLOYMENT = "ranker"


def ranker_application(gpu: str) -> str:
    """One application per GPU: in a pooled deployment, Serve would pick the replica to stop."""
    return f"ranker-{gpu}"


def gateway_resource(host: str) -> str:
    return f"gateway-{host}"


@dataclass(frozen=True)
class RankerSpec:
    # Also the name of the Ray resource that only this GPU's serving lease offers.
    gpu: str
    registry: Path
    paced_rps: float | None
    log: Path


@dataclass(frozen=True)
class GatewaySpec:
    host: str
    registry: Path
    # The folder knows its store, so no password travels through Ray.
    events: Path
    api: ApiSettings
    threshold_s: float
    paced_rps: float | None
    # The Unix socket at which the agent hands over the listening socket.
    handover: Path
    control_token_path: Path
    # Exists once the site's status works.
    site_up_marker: Path
    log: Path
