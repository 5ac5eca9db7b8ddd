"""The site that is modelled, and which of flags, settings and measurements describes it."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gputide.base.errors import UsageError
from gputide.base.wording import count
from gputide.config.schema import Config
from gputide.lending.recall_times import CHASSIS_MOVE_S, starts_at_once

# What a site has measured of one kind of hardware says nothing of the other.
_OF_ITS_KIND = ("hosts", "move_s", "parallel_starts")


@dataclass(frozen=True)
class SiteModel:
    """The size, speeds and times of the modelled site.

    The defaults are a real chassis's times, and Ray's as measured on a simulated site.
    """

    gpus: int = 8
    gpu_rps: float = 2000
    cpu_rps: float = 1000
    # Detach and attach. The chassis moves one GPU at a time.
    move_s: float = CHASSIS_MOVE_S
    # From a GPU's arrival until its ranker is warm, and how many can start side by side.
    start_s: float = 15
    parallel_starts: int = 8
    # Ending a ranker; and a job, from the request until its lease has ended.
    drain_s: float = 3
    job_stop_s: float = 10
    # From the GPUs' arrival until the job works.
    job_start_s: float = 45
    lone_s: float = 0.005
    burst_s: float = 0
    # With no chassis, the GPUs are lent where they are, and this many hosts share them evenly.
    chassis: bool = True
    hosts: int = 8

    def host_of(self, gpu: int) -> int:
        return gpu * self.hosts // self.gpus

    @property
    def unmoved(self) -> int:
        """How many GPUs, from the first on, train on the host where they serve."""
        return 1 if self.chassis else self.gpus

    @property
    def starts_on_all_hosts(self) -> int:
        return starts_at_once(map(self.host_of, range(self.gpus)))


def model_site(
    measured: Mapping[str, float], config: Config, flags: Mapping[str, float | None]
) -> SiteModel:
    """Flags win over settings that were given, and those over what a site has measured."""
    flagged = _flagged(flags)
    given = _configured(config, measured) | flagged
    had_chassis = bool(measured.get("chassis", True))
    chassis = bool(given.get("chassis", had_chassis))
    figures = {n: v for n, v in measured.items() if chassis == had_chassis or n not in _OF_ITS_KIND}
    figures |= given | {"chassis": chassis}
    types: dict[str, Any] = {field.name: field.type for field in dataclasses.fields(SiteModel)}
    site = SiteModel(**{n: types[n](value) for n, value in figures.items() if n in types})
    if chassis:
        return dataclasses.replace(site, hosts=site.gpus)

    hosts = int(figures.get("hosts", 1))
    if hosts > site.gpus and ("hosts" in flagged or config.sim.hosts):
        raise UsageError(
            f"{count(hosts, 'host')} cannot share {count(site.gpus, 'GPU')}, as each needs one; "
            f"lower {'--hosts' if 'hosts' in flagged else 'sim.hosts'} or raise --gpus"
        )
    site = dataclasses.replace(site, hosts=min(hosts, site.gpus), move_s=0)
    as_measured = (site.gpus, site.hosts) == (measured.get("gpus"), measured.get("hosts"))
    if as_measured and "parallel_starts" in figures:
        return site
    return dataclasses.replace(site, parallel_starts=site.starts_on_all_hosts)


def _flagged(flags: Mapping[str, float | None]) -> dict[str, float]:
    """The flags that were given. A move's time implies a chassis, and a number of hosts none."""
    given = {name: value for name, value in flags.items() if value is not None}
    with_one = "--chassis" if given.get("chassis") else "--move-s" if "move_s" in given else ""
    without = "--hosts" if "hosts" in given else "" if given.get("chassis", 1) else "--no-chassis"
    if with_one and without:
        raise UsageError(
            f"{with_one} is for a chassis, and {without} for GPUs that stay in their hosts; "
            "leave out one of them"
        )
    return given | ({"chassis": bool(with_one)} if with_one or without else {})


def _configured(config: Config, measured: Mapping[str, float]) -> dict[str, float]:
    sim, figures = config.sim, dict[str, float]()
    if "gpu_rps" in sim.model_fields_set:
        figures |= {"gpu_rps": sim.gpu_rps, "cpu_rps": sim.gateway_rps}
    elif sim.cpu_rps:  # It is meant beside the default of sim.gpu_rps.
        figures |= {"gpu_rps": measured.get("gpu_rps", sim.gpu_rps), "cpu_rps": sim.cpu_rps}
    if "move_s" in sim.model_fields_set:
        figures |= {"move_s": sim.move_s, "chassis": True}
    sizes = [len(host.gpus) for host in config.site.hosts if host.gpus]
    if sizes and not config.chassis.moves_gpus:
        figures |= {"gpus": sum(sizes), "hosts": len(sizes)}
    if sim.hosts:
        figures |= {"hosts": sim.hosts, "chassis": False}
    if config.site.hosts or "driver" in config.chassis.model_fields_set:
        figures["chassis"] = config.chassis.moves_gpus
    return figures
