"""A site's hosts and GPUs, as `site.hosts` or `[sim]` describes them, and what is still lacking."""

import ipaddress
from collections.abc import Iterator, Sequence

from gputide.base.errors import UsageError
from gputide.base.wording import count
from gputide.config.plan import HostPlan, Pool, PoolGpu, SitePlan
from gputide.config.schema import Config, SiteSettings
from gputide.fabric.ray_nodes import LOOPBACK
from gputide.fabric.simulator.chassis import SimulatedChassis
from gputide.lending.recall_times import STARTS_PER_HOST, starts_at_once
from gputide.runtime.sockets import is_local

# The name of the only host of a site on one machine, and of the first of a simulated site.
FIRST_HOST = "host-1"

_FIXED = 'chassis.driver is "none"'


def gaps(config: Config) -> Iterator[str]:
    """What keeps the site from running, each with its fix."""
    if config.site.hosts:
        yield from _gaps_in_site(config.site)
        yield from (
            _gaps_of_chassis(config) if config.chassis.moves_gpus else _contradictions(config)
        )
        yield from _gaps_beside_site(config)
    else:
        yield "site.hosts is not set; write a config with `gputide init`, and pass it with --config"


def _gaps_in_site(site: SiteSettings) -> Iterator[str]:
    if not site.control_address:
        yield "site.control_address is not set; give the control host's private address"
    if not site.shared_dir:
        yield "site.shared_dir is not set; give a folder that every host has at the same path"
    if unplaced := [host.name for host in site.hosts if not host.address]:
        yield f"site.hosts has no address for {', '.join(unplaced)}; give each its private one"
    if nameless := [name for host in site.hosts for name, uuid in host.gpus.items() if not uuid]:
        yield f"site.hosts has no UUID for {', '.join(nameless)}; copy each from `nvidia-smi -L`"


def _gaps_of_chassis(config: Config) -> Iterator[str]:
    names = [host.name for host in config.site.hosts]
    if (given := config.site.training_host) not in names:
        yield f"site.training_host is {given or 'not set'}; give one of {', '.join(names)}"
    if not config.chassis.url:
        yield (
            "chassis.url is not set; give the chassis's management address, or set "
            'chassis.driver = "none" if the GPUs stay in their hosts'
        )


def _contradictions(config: Config) -> Iterator[str]:
    """The settings of a chassis, on a site that has none."""
    if host := config.site.training_host:
        yield f"site.training_host is {host}, but {_FIXED}, so no GPU can move there; remove it"
    if config.chassis.url:
        yield f"chassis.url is set, but {_FIXED}; remove it, or name the chassis's driver"
    if names := [host.name for host in config.site.hosts if host.chassis_ids]:
        yield f"site.hosts has chassis_ids for {', '.join(names)}, but {_FIXED}; remove them"


def _gaps_beside_site(config: Config) -> Iterator[str]:
    site = config.site
    if (address := config.api.address) != LOOPBACK:
        yield f"api.address is {address}, but each gateway listens on its host's address; remove it"
    yield from filter(None, [key_gap(config), plain_http_gap(config)])
    if config.api.port == config.agent.port:
        yield f"api.port and agent.port are both {config.api.port}; change one"
    if not config.api.port:
        yield "api.port is 0, but the hosts must agree on it; choose one"
    gpus = sum(len(host.gpus) for host in site.hosts)
    if (floor := config.policy.min_serving_gpus) > gpus:
        yield f"policy.min_serving_gpus is {floor}, but the site has {count(gpus, 'GPU')}; lower it"


def key_gap(config: Config) -> str | None:
    """The error, if a gateway that takes any caller for the shop's server would face a network."""
    addresses = [host.address for host in config.site.hosts] or [config.api.address]
    if config.api.server_key_file or all(map(is_loopback, addresses)):
        return None
    return (
        "api.server_key_file is not set, and a gateway off loopback needs keys; name a file that "
        "holds the output of `openssl rand -hex 24`"
    )


def exposed_addresses(config: Config) -> list[str]:
    """The addresses off loopback at which the site listens."""
    hosts = [host.address for host in config.site.hosts if host.address]
    addresses = [config.admin.address, *(hosts or [config.api.address])]
    return [address for address in addresses if not is_loopback(address)]


def plain_http_gap(config: Config) -> str | None:
    """The error, if tokens would cross a network unencrypted and that was not asked for."""
    exposed = exposed_addresses(config)
    if not exposed or config.tls.cert_file or config.tls.allow_plain_http:
        return None
    return (
        f"tls.cert_file is not set, so tokens would reach {exposed[0]} unencrypted; run "
        "deploy/make-certificates and fill in [tls], or set tls.allow_plain_http = true"
    )


def require_complete(config: Config) -> None:
    if found := list(gaps(config)):
        raise UsageError("\n".join(found))


def pool_of(config: Config) -> Pool:
    gpus = (
        PoolGpu(id=name, uuid=uuid, home=host.name, chassis_id=host.chassis_ids.get(name))
        for host in config.site.hosts
        for name, uuid in host.gpus.items()
    )
    return Pool(gpus=tuple(gpus), training_host=config.site.training_host)


def machine_pool(config: Config, uuids: Sequence[str]) -> Pool:
    """This machine's own GPUs, which are lent where they are."""
    sim = config.sim
    for key, number in (("sim.hosts", sim.hosts or 1), ("sim.gateways", sim.gateways)):
        if number > 1:
            raise UsageError(
                f"{key} is {number}, but this site is real, and has one host; leave it out, or "
                "simulate some GPUs with --simulate"
            )
    gpus = (PoolGpu(id=f"gpu-{n}", uuid=uuid, home=FIRST_HOST) for n, uuid in enumerate(uuids, 1))
    return Pool(gpus=tuple(gpus), training_host=None)


def simulated_pool(config: Config, gpus: int) -> Pool:
    """With a chassis, each GPU has a host of its own. Without, `sim.hosts` share them evenly."""
    chassis, hosts = SimulatedChassis(gpus), config.sim.hosts
    if config.chassis.moves_gpus:
        if hosts:
            raise UsageError(
                f"sim.hosts is {hosts}, but the simulated chassis has one host for each GPU; "
                "leave it out, or add --set chassis.driver=none for GPUs that stay in their hosts"
            )
        hosts = len(chassis.hosts)
    elif (hosts := hosts or 1) > len(chassis.hosts):
        raise UsageError(
            f"sim.hosts is {hosts}, but each host needs a GPU, and there are only {gpus}; "
            "lower it or raise --gpus"
        )
    return Pool(
        gpus=tuple(
            PoolGpu(id=gpu.id, uuid=gpu.uuid, home=chassis.hosts[number * hosts // gpus])
            for number, gpu in enumerate(chassis.gpus)
        ),
        training_host=chassis.hosts[-1] if config.chassis.moves_gpus else None,
    )


def parallel_starts(plan: SitePlan) -> int:
    """How many rankers may start at once. Simulated hosts share one machine."""
    if plan.simulated or plan.is_whole or is_one_machine(plan.config.site):
        return STARTS_PER_HOST
    return starts_at_once(gpu.home for gpu in plan.pool.gpus) or 1


def hosts_of(config: Config) -> tuple[HostPlan, ...]:
    return tuple(
        HostPlan(
            name=host.name,
            ip=host.address,
            agent_url=f"{config.tls.scheme}://{host.address}:{config.agent.port}",
            gateway_url=f"{config.tls.scheme}://{host.address}:{config.api.port}",
        )
        for host in config.site.hosts
        if host.address
    )


def is_one_machine(site: SiteSettings) -> bool:
    addresses = {site.control_address, *(host.address for host in site.hosts)}
    return (len(addresses) == 1 and None not in addresses) or all(map(is_loopback, addresses))


def ray_address(site: SiteSettings) -> str:
    """Where Ray's head listens. On a site of one machine, no other needs to reach it."""
    return LOOPBACK if is_one_machine(site) else str(site.control_address)


def local_hosts(config: Config) -> tuple[str, ...]:
    return tuple(host.name for host in hosts_of(config) if is_local(host.ip))


def own_host(config: Config, name: str | None) -> str:
    """The name of the host that this machine is. `name` chooses if it could be several."""
    hosts, local = {host.name: host.ip for host in hosts_of(config)}, local_hosts(config)
    if name is not None and name not in hosts:
        raise UsageError(f"there is no host {name!r}; site.hosts has {', '.join(hosts)}")
    if name is not None and name not in local:
        raise UsageError(f"{name} is at {hosts[name]}, an address that this machine does not have")
    if name is None and not local:
        raise UsageError(f"this machine has no address of site.hosts: {', '.join(hosts.values())}")
    if name is None and len(local) > 1:
        raise UsageError(f"this machine could be {' or '.join(local)}; say which with --host")
    return name or local[0]


def is_loopback(address: str | None) -> bool:
    return address is not None and ipaddress.ip_address(address).is_loopback
