"""The `[slo]`, `[ranker]` and `[api]` sections of the configuration."""

import re
from ipaddress import IPv4Address, IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, ValidationInfo, field_validator

_ORIGIN = re.compile(r"\*|[a-z][a-z0-9+.-]*://([a-z0-9._-]+|\[[0-9a-f:]+\])(:[0-9]+)?")
_DEFAULT_PORT = re.compile(r"^(http://.*):80$|^(https://.*):443$")
# This machine, and the ranges that the internet does not route.
_PRIVATE_NETWORKS = (
    "127.0.0.1",
    "::1",
    "10.0.0.0/8",
    "172.16.0.0/12",
    "192.168.0.0/16",
    "100.64.0.0/10",
    "fc00::/7",
)


class SloSettings(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    threshold_ms: float = Field(
        100, ge=1, le=10_000, description="A good answer comes within this time of its arrival."
    )
    target: float = Field(
        0.99, ge=0.5, le=0.99999, description="The share of requests that must get a good answer."
    )


class RankerSettings(BaseModel, frozen=True, extra="forbid"):
    backend: Literal["torch", "triton"] = Field(
        "torch", description="What runs the model on a GPU: torch or triton."
    )
    triton_dir: Path | None = Field(
        None, description="Holds Triton's bin and backends. Unset, tritonserver must be on PATH."
    )


class ApiSettings(BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    address: str = Field(
        "127.0.0.1",
        description="Where one machine's gateway listens. Off loopback, it needs keys and TLS.",
    )
    port: int = Field(8000, ge=0, le=65535, description="Where each gateway listens.")
    server_key_file: Path | None = Field(
        None, description="Keys that may call everything, one a line. Unset, no key is needed."
    )
    browser_key_file: Path | None = Field(
        None, description="Public keys, for one shopper's lists, views and carts at a time."
    )
    metrics_key_file: Path | None = Field(None, description="Keys that may only read /metrics.")
    user_token_secret_file: Path | None = Field(
        None, description="Secrets with which the shop's server signs user tokens, one a line."
    )
    cors_origins: tuple[str, ...] = Field(
        (), description="Pages that may call from a browser, such as https://shop.example, or *."
    )
    browser_session_rps: float = Field(
        10, ge=0.1, description="Requests a second that one session or user may send from pages."
    )
    browser_address_rps: float = Field(
        100, ge=0.1, description="The same for one client address, which many shoppers may share."
    )
    trusted_proxies: tuple[str, ...] = Field(
        _PRIVATE_NETWORKS, description="Addresses or networks whose X-Forwarded-For is believed."
    )

    @property
    def proxy_networks(self) -> list[IPv4Network | IPv6Network]:
        return [ip_network(proxy) for proxy in self.trusted_proxies]

    @field_validator("address")
    @classmethod
    def _is_ipv4(cls, address: str) -> str:
        try:
            return str(IPv4Address(address.strip()))
        except ValueError:
            raise ValueError("it should be an IPv4 address, such as 10.0.0.11 or 0.0.0.0") from None

    @field_validator("browser_key_file", "metrics_key_file")
    @classmethod
    def _has_a_server_key(cls, path: Path | None, known: ValidationInfo) -> Path | None:
        if path and not known.data.get("server_key_file"):
            raise ValueError("it guards nothing unless api.server_key_file is set too")
        return path

    @field_validator("cors_origins", "trusted_proxies", mode="before")
    @classmethod
    def _split(cls, names: object) -> object:
        return names.replace(",", " ").split() if isinstance(names, str) else names

    @field_validator("trusted_proxies")
    @classmethod
    def _are_networks(cls, proxies: tuple[str, ...]) -> tuple[str, ...]:
        for proxy in proxies:
            try:
                ip_network(proxy)
            except ValueError:
                message = f"{proxy} is not an address or a network, such as 10.0.0.2 or 10.0.0.0/8"
                raise ValueError(message) from None
        return proxies

    @field_validator("cors_origins")
    @classmethod
    def _as_browsers_send_them(cls, origins: tuple[str, ...]) -> tuple[str, ...]:
        spelled = tuple(_DEFAULT_PORT.sub(r"\1\2", o.lower().removesuffix("/")) for o in origins)
        for origin in spelled:
            if not _ORIGIN.fullmatch(origin):
                raise ValueError(f"{origin} is not an origin, such as https://shop.example, or *")
        return spelled
