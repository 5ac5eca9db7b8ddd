"""What to deploy, under which names, and what each replica is told by its host."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import TypeAdapter

from gputide.serving.settings import ApiSettings, RankerSettings

RANKER_DEPLOYMENT = "ranker"
_SPEC_VARIABLE = "GPUTIDE_SPEC"


def ranker_application(gpu: str) -> str:
    """One application per GPU: in a pooled deployment, Serve would pick the replica to stop."""
    return f"ranker-{gpu}"


def gateway_resource(host: str) -> str:
    return f"gateway-{host}"


class _Spec:
    """It travels in the environment of the replica's node, since its paths are that host's."""

    def environment(self) -> dict[str, str]:
        return {_SPEC_VARIABLE: TypeAdapter(type(self)).dump_json(self).decode()}

    @classmethod
    def from_environment(cls) -> Self:
        return TypeAdapter(cls).validate_json(os.environ[_SPEC_VARIABLE])


@dataclass(frozen=True)
class RankerSpec(_Spec):
    registry: Path
    paced_rps: float | None
    log: Path
    settings: RankerSettings
    # On real hardware, a ranker that fell back to the CPU would pass for a GPU.
    needs_cuda: bool = False


@dataclass(frozen=True)
class GatewaySpec(_Spec):
    host: str
    registry: Path
    # The folder knows its store, so no password is in the environment.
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
    # With these it speaks HTTPS.
    cert_file: Path | None = None
    key_file: Path | None = None
