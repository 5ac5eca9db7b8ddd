"""Every section of the configuration.

The sections that describe the site itself are defined here. The others belong to the packages that
use them, and `Config` gathers them all.
"""

import ipaddress
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, Field, ValidationInfo, field_validator

from gputide.base.logs.setup import LogSettings
from gputide.config.policy import PolicySettings, ScheduleSettings
from gputide.fabric.agent.settings import AgentSettings
from gputide.fabric.drivers.base import ChassisSettings, nvidia_uuid
from gputide.models.settings import ModelSettings, StorageSettings, StoreSettings, TrainingSettings
from gputide.serving.settings import ApiSettings, RankerSettings, SloSettings

# A simulated site has a looser SLO, as all its hosts share one machine, and shorter waits, as
# someone is usually watching.
SIMULATED_DEFAULTS = {"slo.threshold_ms": 250.0, "policy.calm_s": 10.0, "policy.trial_s": 5.0}


def _ipv4(address: str) -> str:
    try:
        return str(ipaddress.IPv4Address(address.strip()))
    except ValueError:
        raise ValueError("it should be an IPv4 address, such as 10.0.0.11") from None


def _reachable(address: str | None) -> str | None:
    """Checks a host's address. It may be empty, which is how `init` writes an unknown one."""
    if address and (address := _ipv4(address)) in ("127.0.0.1", "0.0.0.0"):
        raise ValueError("Ray would use another address in its place; give the host's own")
    return address or None


def _as_nvidia_spells_it(uuid: str) -> str:
    """Normalises a GPU's UUID. It may be empty, which is how `init` writes an unknown one."""
    if uuid and not nvidia_uuid(uuid):
        raise ValueError("it should be a UUID as `nvidia-smi -L` shows it")
    return nvidia_uuid(uuid) or ""


Uuid = Annotated[str, AfterValidator(_as_nvidia_spells_it)]
Address = Annotated[str | None, AfterValidator(_reachable)]


class HostSettings(BaseModel, frozen=True, extra="forbid", coerce_numbers_to_str=True):
    # With a chassis, it is the chassis's name for the host.
    name: str = Field(pattern=r"^\w[\w .:-]{0,39}$")
    address: Address = None
    # The UUIDs of the GPUs that serve here, by their short names.
    gpus: dict[Annotated[str, Field(pattern=r"^\w[\w-]{0,11}$")], Uuid] = {}
    # The chassis's own ids, by the same names, for GPUs that it does not know by UUID.
    chassis_ids: dict[str, str] = {}

    @field_validator("chassis_ids")
    @classmethod
    def _of_its_gpus(cls, ids: dict[str, str], known: ValidationInfo) -> dict[str, str]:
        if strays := ids.keys() - known.data.get("gpus", ids).keys():
            raise ValueError(f"{min(strays)} is not one of this host's gpus")
        return ids


class SiteSettings(BaseModel, frozen=True, extra="forbid", coerce_numbers_to_str=True):
    hosts: tuple[HostSettings, ...] = Field(
        (),
        description="A table for each GPU host: name, address and gpus. Unset, it is one machine.",
    )
    training_host: str | None = Field(
        None, description="The host to which a chassis moves the GPUs that are lent."
    )
    control_address: Address = Field(
        None, description="The private address of the host that runs the controller and Ray's head."
    )
    shared_dir: Path | None = Field(
        None, description="Holds events, models and jobs. Every host has it at this same path."
    )
    token_file: Path | None = Field(
        None, description="The secret of the controller and agents. Unset, GPUTIDE_SITE_TOKEN is."
    )
    ray_port: int = Field(6390, ge=1, le=65535, description="Where Ray's head listens.")
    ray_dashboard_port: int = Field(
        8265, ge=1, le=65535, description="Where Ray's dashboard listens."
    )

    @field_validator("hosts")
    @classmethod
    def _nothing_twice(cls, hosts: tuple[HostSettings, ...]) -> tuple[HostSettings, ...]:
        for values in (
            [host.name for host in hosts],
            [host.address for host in hosts if host.address],
            [name for host in hosts for name in host.gpus],
            [uuid for host in hosts for uuid in host.gpus.values() if uuid],
            [chassis_id for host in hosts for chassis_id in host.chassis_ids.values()],
        ):
            if twice := [value for value, times in Counter(values).items() if times > 1]:
                raise ValueError(f"{twice[0]} is listed twice")
        return hosts


class AdminSettings(BaseModel, frozen=True, extra="forbid"):
    address: Annotated[str, AfterValidator(_ipv4)] = Field(
        "127.0.0.1", description="Where the admin API listens. Off loopback, it needs TLS."
    )
    port: int = Field(8100, ge=0, le=65535, description="The admin API's port.")


class TlsSettings(BaseModel, frozen=True, extra="forbid"):
    cert_file: Path | None = Field(
        None, description="This host's certificate. With it, the site's listeners speak HTTPS."
    )
    key_file: Path | None = Field(
        None, validate_default=True, description="That certificate's private key."
    )
    ca_file: Path | None = Field(
        None, description="The authority that signed every host's. By default, the system's."
    )
    allow_plain_http: bool = Field(
        False, description="With no certificate, listen off loopback all the same, unencrypted."
    )

    @field_validator("key_file")
    @classmethod
    def _is_a_pair(cls, key_file: Path | None, known: ValidationInfo) -> Path | None:
        if bool(key_file) != bool(known.data.get("cert_file")):
            raise ValueError("set both it and tls.cert_file, or neither")
        return key_file

    @property
    def scheme(self) -> str:
        return "https" if self.cert_file else "http"


class TelemetrySettings(BaseModel, frozen=True, extra="forbid"):
    keep_days: int = Field(
        35,
        ge=1,
        le=3660,
        description="How long stored telemetry is kept. The error budget keeps its 30 days.",
    )


class SimSettings(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    pacing: bool = Field(True, description="Hold simulated devices to the rates below.")
    gpu_rps: float = Field(40, ge=0.1, description="Requests a second that one GPU can score.")
    cpu_rps: float | None = Field(
        None, ge=0.1, description="The same for a gateway's CPU. By default, half a GPU."
    )
    move_s: float = Field(
        1, ge=0, le=60, description="How long the chassis takes to detach and attach a GPU."
    )
    hosts: int | None = Field(
        None, ge=1, description='With chassis.driver = "none", how many share the GPUs. Unset, one.'
    )
    gateways: int = Field(1, ge=1, description="How many of the simulated hosts have a gateway.")

    @property
    def gateway_rps(self) -> float:
        return self.cpu_rps or self.gpu_rps / 2


class Config(BaseModel, frozen=True, extra="forbid"):
    site: SiteSettings = SiteSettings()
    chassis: ChassisSettings = ChassisSettings()
    agent: AgentSettings = AgentSettings()
    admin: AdminSettings = AdminSettings()
    tls: TlsSettings = TlsSettings()
    api: ApiSettings = ApiSettings()
    store: StoreSettings = StoreSettings()
    storage: StorageSettings = StorageSettings()
    slo: SloSettings = SloSettings()
    policy: PolicySettings = PolicySettings()
    schedule: ScheduleSettings = ScheduleSettings()
    training: TrainingSettings = TrainingSettings()
    model: ModelSettings = ModelSettings()
    ranker: RankerSettings = RankerSettings()
    telemetry: TelemetrySettings = TelemetrySettings()
    logs: LogSettings = LogSettings()
    sim: SimSettings = SimSettings()

    @property
    def simulated(self) -> bool:
        return self.chassis.simulated

    def as_simulated(self) -> "Config":
        """The same for simulated GPUs: what was left unset gets a simulated site's default."""
        sections: dict[str, Any] = {"chassis": self.chassis.model_copy(update={"simulated": True})}
        for key, default in SIMULATED_DEFAULTS.items():
            section, name = key.split(".")
            settings = sections.get(section, getattr(self, section))
            if name not in settings.model_fields_set:
                sections[section] = settings.model_copy(update={name: default})
        return self.model_copy(update=sections)
