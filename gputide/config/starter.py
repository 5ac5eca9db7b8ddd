"""Writes a first configuration, with each key's meaning beside it."""

import itertools
import json
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gputide.base.errors import UsageError
from gputide.config.loading import KEYS, config_of
from gputide.config.schema import HostSettings
from gputide.fabric.drivers.base import NO_CHASSIS, Inventory

_HEADER = """\
# gputide's configuration, the same on every host. A line with # before its key shows the default,
# or an example where there is none. Check it with: gputide doctor --config THIS_FILE
"""
# Keys that the file shows even when they are unset, with an example. None shows the default.
_EXAMPLES: dict[str, object] = {
    "site.control_address": "10.0.0.2",
    "chassis.username": "gputide",
    "chassis.password_file": "chassis.password",
    "chassis.ca_file": "chassis-ca.crt",
    "agent.data_dirs": ["/mnt/nvme/gputide"],
    "admin.address": None,
    "tls.cert_file": "tls/host.crt",
    "tls.key_file": "tls/host.key",
    "tls.ca_file": "tls/ca.crt",
    "tls.allow_plain_http": None,
    "api.address": None,
    "api.port": None,
    "api.server_key_file": "server.keys",
    "store.url": "redis://10.0.0.2:6379/0",
    "slo.threshold_ms": None,
    "slo.target": None,
    "policy.min_serving_gpus": None,
    "schedule.timezone": "Europe/Berlin",
}
_ONLY_WITH_HOSTS = ("site.", "chassis.", "agent.", "store.")


def hosts_in(
    inventory: Inventory, addresses: Mapping[str, str]
) -> tuple[list[HostSettings], list[str]]:
    """The hosts named in `addresses`, or else all that have a GPU; and what was left out."""
    if unknown := [name for name in addresses if name not in inventory.hosts]:
        known = ", ".join(inventory.hosts) or "none"
        raise UsageError(f"the chassis has no host {unknown[0]}; it lists {known}")
    owners = {gpu.host for gpu in inventory.gpus}
    names = [name for name in inventory.hosts if name in (addresses or owners)]
    ours = {f"gpu-{n}": g for n, g in enumerate((g for g in inventory.gpus if g.host in names), 1)}
    tables = [
        {
            "name": name,
            "address": addresses.get(name),
            "gpus": {short: g.uuid or "" for short, g in ours.items() if g.host == name},
            "chassis_ids": {
                short: g.id for short, g in ours.items() if g.host == name and not g.uuid
            },
        }
        for name in names
    ]
    others = (gpu for gpu in inventory.gpus if gpu.host not in names)
    left_out = [f"{gpu.id}, which is on {gpu.host or 'no host'}" for gpu in others]
    return list(config_of({"site.hosts": tables}).site.hosts), left_out


def fixed_hosts(
    addresses: Mapping[str, str], uuids: Mapping[str, Sequence[str]]
) -> list[HostSettings]:
    """Hosts with these GPUs, which are numbered through the whole site."""
    numbers = itertools.count(1)
    tables = [
        {"name": name, "address": address, "gpus": {f"gpu-{next(numbers)}": u for u in uuids[name]}}
        for name, address in addresses.items()
    ]
    return list(config_of({"site.hosts": tables}).site.hosts)


def render(settings: Mapping[str, Any], hosts: list[HostSettings]) -> str:
    has_chassis = settings.get("chassis.driver") != NO_CHASSIS
    if hosts:
        unused: tuple[str, ...] = ("api.address",) if has_chassis else ("api.address", "chassis.")
    else:
        unused = _ONLY_WITH_HOSTS
    shown = [k for k in KEYS if k in settings or (k in _EXAMPLES and not k.startswith(unused))]
    lines = [_HEADER.rstrip()]
    for section in dict.fromkeys(key.partition(".")[0] for key in shown):
        lines += ["", f"[{section}]"]
        for key in (key for key in shown if key.startswith(f"{section}.")):
            lines += _setting(key, settings)
        if section == "site" and hosts:
            lines += _hosts(hosts, has_chassis=has_chassis)
    return "\n".join(lines) + "\n"


def _setting(key: str, settings: Mapping[str, Any]) -> Iterator[str]:
    field, name = KEYS[key], key.partition(".")[2]
    yield from textwrap.wrap(
        str(field.description), 100, initial_indent="# ", subsequent_indent="# "
    )
    if key in settings:
        yield f"{name} = {_toml(settings[key])}"
    else:
        yield f"# {name} = {_toml(_EXAMPLES[key] or field.default)}"


def _hosts(hosts: list[HostSettings], *, has_chassis: bool) -> Iterator[str]:
    name = "the chassis's name for it" if has_chassis else "its name"
    yield ""
    yield f"# Each GPU host: {name}, its address on the private network, and the"
    yield "# GPUs that serve on it. Devices and hosts that are not listed are left alone."
    if has_chassis:
        yield "# These UUIDs are the chassis's, and need not be NVIDIA's. If `nvidia-smi -L` shows"
        yield "# others, `gputide doctor` says how to join the two with chassis_ids."
    for host in hosts:
        yield "[[site.hosts]]"
        yield f"name = {_toml(host.name)}"
        yield f"address = {_toml(host.address or '')}"
        yield f"gpus = {_inline(host.gpus)}"
        if host.chassis_ids:
            yield f"chassis_ids = {_inline(host.chassis_ids)}"
        if host is not hosts[-1]:
            yield ""


def _inline(table: Mapping[str, str]) -> str:
    return "{ " + ", ".join(f"{name} = {_toml(value)}" for name, value in table.items()) + " }"


def _toml(value: object) -> str:
    """For text, numbers, switches and lists of those, JSON is TOML."""
    return json.dumps(value, default=str, ensure_ascii=False)
