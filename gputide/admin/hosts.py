"""Says of each host whether it is out, and what the controller then assumes of it."""

from collections import defaultdict

from gputide.api.status import SiteHost
from gputide.controller.loop import Controller

_FAULTS = {"silent": "gives no counts", "frozen": "answers no request"}


def site_hosts(controller: Controller) -> list[SiteHost]:
    hosts, gpus, jobs = controller.hosts, defaultdict(list), defaultdict(list)
    for gpu in controller.pool.gpus:
        gpus[gpu.home].append(gpu.id)
    for job_id, loan in controller.runner.loans.items():
        for host in loan.leases.gpus:
            jobs[host].append(job_id)
    found = []
    for host in controller.ports.devices:
        cordoned, silent = host in hosts.cordoned, controller.cluster.host_problem(host)
        has_gateway = host in controller.gateway_hosts
        found.append(
            SiteHost(
                name=host,
                state="cordoned" if cordoned else "silent" if silent else "up",
                cordoned=cordoned,
                gpus=gpus[host],
                jobs=jobs[host],
                gateway=(hosts.gateway_fault(host) or "up") if has_gateway else None,
                assumed_rps=_assumed_rps(controller, host),
                note=_of_cordon(controller, host) if cordoned else _of_silence(controller, host),
            )
        )
    return found


def _assumed_rps(controller: Controller, host: str) -> float:
    record = controller.hosts.gateway(host)
    return round(record.assumed_rps, 1) if record else 0.0


def _of_cordon(controller: Controller, host: str) -> str:
    trains = host == controller.pool.training_host
    lends = "It is the training host, so no GPU is lent" if trains else "Its GPUs are not lent"
    label = controller.hosts.cordoned[host]
    return f"{host} is out by {label}. {lends}, and its capacity is not counted on"


def _of_silence(controller: Controller, host: str) -> str | None:
    hosts, sentences = controller.hosts, []
    if problem := controller.cluster.host_problem(host):
        trains = host == controller.pool.training_host
        lends = "No GPU is lent, as it is the training host" if trains else "Its GPUs are not lent"
        counted = "" if hosts.gives_capacity(host) else ", and its rankers count as no capacity"
        sentences += [f"{host} is out: {problem}", lends + counted]
    if fault := hosts.gateway_fault(host):
        url = controller.gateways[controller.gateway_hosts.index(host)].url
        whose = "Its" if sentences else f"{host}'s"
        sentences.append(f"{whose} gateway at {url} {_FAULTS[fault]}")
        if assumed_rps := _assumed_rps(controller, host):
            sentences[-1] += f", so the others are kept ready for {assumed_rps:g} req/s more"
    if sentences and len(controller.ports.devices) > 1:
        sentences.append(f"If it is away for long, run `gputide hosts cordon {host}`")
    return ". ".join(sentences) or None
