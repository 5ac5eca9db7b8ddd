"""The interface of a chassis driver, whatever its protocol, and the `[chassis]` settings."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, field_validator

from gputide.fabric.errors import UnknownNameError
from gputide.fabric.telemetry.readings import PortCounters

# The `chassis.driver` of a site whose GPUs stay in their hosts.
NO_CHASSIS = "none"


@dataclass(frozen=True)
class Gpu:
    id: str  # the chassis's name for it
    uuid: str | None  # NVIDIA's "GPU-..." form, by which hosts know it; not every chassis says
    host: str | None
    # Why its owner cannot be told. It then has no `host`, but is not free, and no driver moves it.
    problem: str | None = None


@dataclass(frozen=True)
class Inventory:
    gpus: tuple[Gpu, ...]
    hosts: tuple[str, ...]

    def gpu(self, name: str) -> Gpu:
        """Finds a GPU by the chassis's id for it, or by its UUID."""
        by_uuid = {gpu.uuid: gpu for gpu in self.gpus if gpu.uuid}
        by_name = by_uuid | {gpu.id: gpu for gpu in self.gpus}
        if gpu := by_name.get(name) or by_uuid.get(nvidia_uuid(name) or ""):
            return gpu
        known = ", ".join(gpu.id for gpu in self.gpus) or "none"
        raise UnknownNameError(f"The chassis has no GPU {name}; it lists {known}.")


class ChassisDriver(Protocol):
    """Reads and changes which host owns each GPU. Every failure is a ChassisError.

    Writes go one at a time and are safe to repeat: if the chassis is already as asked, nothing is
    sent. A chassis's reply to a write can be lost or wrong, so a driver decides its success, and
    whether to send it again, only by reading the chassis. A GPU is named by its id or its UUID.

    A driver may have `moves_at_once`: how many GPUs the controller has on their way, by default 1.
    """

    async def inventory(self) -> Inventory:
        """Who owns what now. It does not wait for a write in progress."""

    async def attach(self, gpu: str, host: str, /) -> None:
        """Give a free GPU to a host. One that another host owns is refused without a write."""

    async def detach(self, gpu: str, /) -> None:
        """Take a GPU from its host, which must have released it: a chassis cannot tell."""

    async def ports(self) -> list[PortCounters]:
        """The switch ports' counters. Empty if the chassis reports none."""

    async def aclose(self) -> None:
        """Close the connections to the chassis."""


class ChassisSettings(BaseModel, frozen=True, extra="forbid", hide_input_in_errors=True):
    driver: str = Field(
        "redfish-zones",
        description="none, redfish-zones, redfish-composition, h3, or a plug-in's name.",
    )
    url: tuple[str, ...] = Field(
        (), repr=False, description="Its management address. For h3, a list of all of them."
    )
    username: str | None = Field(None, description="Log in as this user. Unset, there is no login.")
    password_file: Path | None = Field(
        None, description="Holds the password. Unset, GPUTIDE_CHASSIS_PASSWORD does."
    )
    ca_file: Path | None = Field(
        None, description="The authority that signed its certificate. By default, the system's."
    )
    fingerprint: str | None = Field(
        None, description="Trust only the certificate with this SHA-256, in place of ca_file."
    )
    form: Literal["auto", "action", "patch"] = Field(
        "auto", description="How Redfish is written to. auto takes an action if one is advertised."
    )
    zone_body: Literal["links", "top-level"] = Field(
        "links", description="Where a zone's PATCH has Endpoints. Intel RSD 2.1 needs top-level."
    )
    simulated: bool = Field(
        False, description="The GPUs are simulated, and a chassis is then `gputide simulator`."
    )

    @property
    def moves_gpus(self) -> bool:
        return self.driver != NO_CHASSIS

    @field_validator("url", mode="before")
    @classmethod
    def _split(cls, urls: object) -> object:
        return urls.replace(",", " ").split() if isinstance(urls, str) else urls

    @field_validator("fingerprint")
    @classmethod
    def _in_pairs(cls, given: str | None) -> str | None:
        if given is None:
            return None
        digits = re.sub(r"[:\s]", "", given.rpartition("=")[2])  # openssl prints a label first
        if not re.fullmatch(r"[0-9a-fA-F]{64}", digits):
            raise ValueError(
                "must be a SHA-256 fingerprint of 64 hexadecimal digits; without it, "
                "`gputide fabric list` prints the one that the chassis shows"
            )
        return bytes.fromhex(digits).hex(":").upper()

    @field_validator("url")
    @classmethod
    def _without_credentials(cls, urls: tuple[str, ...]) -> tuple[str, ...]:
        for parts in map(urlsplit, urls):
            if parts.scheme not in ("http", "https") or not parts.hostname:
                raise ValueError("must start with http:// or https://, and name a host")
            if "@" in parts.netloc:
                raise ValueError("must hold no login; use chassis.username and its password_file")
        return tuple(url.rstrip("/") for url in urls)


def nvidia_uuid(text: str | None) -> str | None:
    """The UUID in NVIDIA's form, or None for a placeholder such as `N/A` or only zeros."""
    given = (text or "").strip().lower()
    digits = given.removeprefix("gpu-")
    is_uuid = given.startswith("gpu-") or re.fullmatch(r"[0-9a-f-]{32,36}", digits)
    return f"GPU-{digits}" if is_uuid and digits.strip("0-") else None
