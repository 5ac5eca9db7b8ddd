"""A lease: some GPUs on this host, for one purpose, as one Ray node."""

from dataclasses import dataclass
from pathlib import Path

from gputide.fabric import ray_nodes
from gputide.fabric.agent.messages import JobRequest, LeaseRequest, LeaseStatus
from gputide.fabric.processes.kept import KeptProcess, Priority
from gputide.fabric.ray_nodes import RayCluster, RayNode

STOP_FILE_VARIABLE = "GPUTIDE_STOP_FILE"


@dataclass(frozen=True)
class Host:
    name: str
    ip: str
    cluster: RayCluster
    logs: Path

    def node_folder(self, node: str) -> Path:
        return self.cluster.scratch / node


class RayLease:
    def __init__(self, host: Host, name: str, request: LeaseRequest) -> None:
        self._name = name
        self._request = request
        self._job: KeptProcess | None = None
        folder = host.node_folder(name)
        self._stop_file = folder / "stop"
        if request.purpose == "serving":
            flags = ray_nodes.serving_flags(host.cluster, host.ip, resource=request.gpus[0])
            self._env = ray_nodes.serving_environment(host.cluster, request.gpus)
        else:
            flags = ray_nodes.training_flags(host.cluster, host.ip, gpus=len(request.gpus))
            self._env = host.cluster.environment() | ray_nodes.visible_devices(request.gpus)
            self._env[STOP_FILE_VARIABLE] = str(self._stop_file)
        self._env |= request.env
        self._node = RayNode(flags, self._env, folder=folder, log=host.logs / f"lease-{name}.log")
        # A start is seconds of imports, which must not slow a gateway on this host.
        self._node.set_priority(Priority.BACKGROUND)

    def status(self) -> LeaseStatus:
        alive = self._node.exit_code is None
        return LeaseStatus(
            name=self._name,
            purpose=self._request.purpose,
            gpus=self._request.gpus,
            state=("ready" if self._node.joined else "starting") if alive else "dead",
            pid=self._node.pid,
            job_exit_code=self._job.exit_code if self._job else None,
        )

    def mark_warm(self) -> None:
        self._node.set_priority(Priority.NORMAL)

    def start_job(self, job: JobRequest) -> None:
        if self._job is None:
            self._job = KeptProcess(job.command, log=job.log, cwd=job.cwd, env=self._env, grace_s=1)
            self._job.set_priority(Priority.BACKGROUND)

    def ask_job_to_stop(self) -> None:
        self._stop_file.touch()

    def end(self) -> None:
        if self._job:
            self._job.stop()
        self._node.stop()
