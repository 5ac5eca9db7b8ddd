"""The `[chassis]` section of the configuration."""

from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, field_validator


class ChassisSettings(BaseModel, frozen=True, extra="forbid", hide_input_in_errors=True):
    driver: str = Field(
        "redfish-zones", description="redfish-zones, redfish-composition, h3, or a plug-in's name."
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
    form: Literal["auto", "action", "patch"] = Field(
        "auto", description="How Redfish is written to. auto takes an action if one is advertised."
    )
    zone_body: Literal["links", "top-level"] = Field(
        "links", description="Where a zone's PATCH has Endpoints. Intel RSD 2.1 needs top-level."
    )
    simulated: bool = Field(
        False, description="It is `gputide simulator`, through which the hosts see their GPUs."
    )

    @field_validator("url", mode="before")
    @classmethod
    def _split(cls, urls: object) -> object:
        return urls.replace(",", " ").split() if isinstance(urls, str) else urls

    @field_validator("url")
    @classmethod
    def _without_credentials(cls, urls: tuple[str, ...]) -> tuple[str, ...]:
        for parts in map(urlsplit, urls):
            if parts.scheme not in ("http", "https") or not parts.hostname:
                raise ValueError("must start with http:// or https://, and name a host")
            if "@" in parts.netloc:
                raise ValueError("must hold no login; use chassis.username and its password_file")
        return tuple(url.rstrip("/") for url in urls)
