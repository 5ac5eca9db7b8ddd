"""`doctor`'s check that a host sees the GPUs which the chassis has given it.

Only the chassis can tell a GPU that is lent from one that is missing.
"""

import contextlib
from collections.abc import Collection

from gputide.config.schema import SiteSettings
from gputide.fabric.drivers.base import Gpu, Inventory
from gputide.fabric.errors import UnknownNameError
from gputide.fabric.findings import Finding, Outcome, failed, ok, skipped


def check_placement(
    site: SiteSettings, host: str, seen: Collection[str], inventory: Inventory | None
) -> Finding:
    """`seen` has the UUIDs that the host's driver lists. `inventory` is None if it is not known."""
    return Finding("placement", *_judge(site, host, seen, inventory or Inventory((), ())))


def _judge(site: SiteSettings, host: str, seen: Collection[str], inventory: Inventory) -> Outcome:
    uuids = {name: uuid for each in site.hosts for name, uuid in each.gpus.items()}
    listed = _in_chassis(site, inventory)
    absent = [name for name, uuid in uuids.items() if uuid not in seen]
    if missing := [name for name in absent if name in listed and listed[name].host == host]:
        detail = f"the chassis has {', '.join(missing)} here, but the driver does not list that"
        if strangers := sorted({*seen} - {*uuids.values(), *(g.uuid for g in inventory.gpus)}):
            ids = ", ".join(f'{name} = "{listed[name].id}"' for name in missing)
            return failed(
                f"{detail}. It lists {', '.join(strangers)}, so the chassis's UUIDs may not be "
                "NVIDIA's",
                "in site.hosts, give each GPU the UUID that `nvidia-smi -L` shows, and add "
                f"`chassis_ids = {{ {ids} }}` to its home",
            )
        return failed(
            detail,
            "if `gputide status` shows it as moving, check again afterwards. Otherwise mend what "
            "this host's other checks found, and check its slot and cable",
        )
    away = [
        name for each in site.hosts if each.name == host for name in each.gpus if name in absent
    ]
    if unknown := [name for name in away if name not in listed]:
        return skipped(f"{', '.join(unknown)} may be lent, as the chassis does not say who has it")
    here = ", ".join(name for name in uuids if name not in absent) or "none of the site's GPUs"
    lent = (f"{name} is on {listed[name].host or 'no host'}" for name in away)
    return ok("; ".join([f"it sees {here}", *lent]))


def _in_chassis(site: SiteSettings, inventory: Inventory) -> dict[str, Gpu]:
    """The site's GPUs whose owner the chassis can tell, by their short names."""
    listed = {}
    for host in site.hosts:
        for name, known_as in (host.gpus | host.chassis_ids).items():
            with contextlib.suppress(UnknownNameError):
                listed[name] = inventory.gpu(known_as)
    return {name: gpu for name, gpu in listed.items() if not gpu.problem}
